"""Finds out at start-up whether Triton's kernels work here, and what to do if they do not."""

import importlib.util
import subprocess
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch


class Comparison(NamedTuple):
    what: str
    ours: torch.Tensor
    plain: torch.Tensor
    tolerance: float = 0  # Of the difference's norm, as a share of the plain result's.


def triton_problem(compare: Callable[[], Iterable[Comparison]]) -> str | None:
    """`compare` imports and runs the kernels. Gives a sentence with no full stop, if any."""
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed; `pip install triton` adds it"
    try:
        wrong = [comparison.what for comparison in compare() if not _agrees(comparison)]
    except Exception as error:  # Compilers and drivers fail in many ways.
        cause = str(error).strip().rpartition("\n")[2][-200:] or type(error).__name__
        return f"Triton's kernels cannot run ({cause}); {_fix(error)}"
    if wrong:
        return (
            f"Triton's kernels differ from torch's in {', '.join(dict.fromkeys(wrong))}; "
            "install the Triton that this torch requires"
        )
    return None


def _agrees(comparison: Comparison) -> bool:
    _, ours, plain, tolerance = comparison
    if ours.shape != plain.shape:
        return False
    if ours.is_meta:  # It has shapes, but no values.
        return True
    ours, plain = ours.detach().cpu().double(), plain.detach().cpu().double()
    return bool((ours - plain).norm() <= tolerance * plain.norm())


def _fix(error: Exception) -> str:
    no_compiler = "C compiler" in str(error) or isinstance(error, subprocess.CalledProcessError)
    if no_compiler:
        return "Triton needs Python's headers and a C compiler, as gcc or in CC, on every node"
    if isinstance(error, OSError):
        return "set TRITON_CACHE_DIR to a folder that can be written, best on a local disk"
    return "install the Triton that this torch requires"
