"""Multiplies matrices on a device, which fails if torch has loaded parts of two CUDA toolkits."""

import os
import re
from pathlib import Path

import numpy as np
import torch

from hpcrec.comm.trial import first_line

_SIZE = 128  # With entries from -1 to 1, every sum is then exact even in half precision.


def try_product(device: torch.device) -> str | None:
    """What is wrong, and the fix."""
    left, right = np.random.default_rng(0).integers(-1, 2, (2, _SIZE, _SIZE))
    product = left @ right
    try:
        for dtype in (torch.float32, torch.float16):
            a, b = (torch.from_numpy(matrix).to(device, dtype) for matrix in (left, right))
            # The second goes through cuBLASLt, as a layer with a bias does.
            for result, expected in (a @ b, product), (torch.addmm(b[0], a, b), product + right[0]):
                if not np.array_equal(result.cpu().numpy(), expected):
                    return f"it gives wrong numbers in {dtype}. {_advice()}"
    except RuntimeError as error:
        return f"{first_line(error)}. {_advice()}"
    return None


def _advice() -> str:
    mapped = os.fsdecode(Path("/proc/self/maps").read_bytes())
    loaded = re.findall(r"(/.*)/libcublas(?:Lt)?\.so", mapped)
    if len(folders := sorted(set(loaded))) > 1:
        return (
            f"cuBLAS was loaded in parts, from {' and '.join(folders)}. Unload the cuda module, or "
            "take its folder out of LD_LIBRARY_PATH: torch brings its own CUDA libraries."
        )
    return "Try again without the cuda module and on another node, and tell your admins."
