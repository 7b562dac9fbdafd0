"""When the compiled kernels stand in for torch's operations."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray

Floats = NDArray[np.float32]
# Takes a launch and its arguments. `operator.call` makes it at once, and a taped step notes it.
Run = Callable[..., object]

# The kernels use one thread, and are about three times as fast as torch is on one.
_MAX_THREADS = 3
_ROW_ALIGNMENT = 8

_triton = _tape = False


@contextmanager
def using_triton(on: bool = True, tape: bool = True) -> Iterator[None]:
    """For hpcrec's own loop: MLPs then add to `.grad` themselves, and no hook sees that."""
    global _triton, _tape
    before, _triton, _tape = (_triton, _tape), on, on and tape
    try:
        yield
    finally:
        _triton, _tape = before


def triton_is_on() -> bool:
    return _triton


def tape_is_on() -> bool:
    """Whether Triton's launches may be replayed without autograd."""
    return _tape


def kernels_apply(*tensors: torch.Tensor) -> bool:
    """numba's, that is."""
    return (
        all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors)
        and not torch.is_autocast_enabled("cpu")
        and torch.get_num_threads() <= _MAX_THREADS
        and not torch.compiler.is_exporting()
    )


def as_array(tensor: torch.Tensor) -> Floats:
    """Shares the memory of a contiguous tensor, and copies any other."""
    return tensor.detach().contiguous().numpy()


def product_dtype(device: torch.device) -> torch.dtype:
    """What autocast makes of a product of float32 matrices."""
    if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
        return torch.get_autocast_dtype(device.type)
    return torch.float32


def aligned_width(width: int) -> int:
    """MKL and tensor cores are far slower on rows that start at other distances."""
    return width + -width % _ROW_ALIGNMENT


def aligned_matrix(like: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    return like.new_empty_strided((rows, columns), (aligned_width(columns), 1))
