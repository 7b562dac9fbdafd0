"""Page-locked buffers, recycled in powers of two as by torch's own allocator for them."""

import math
import weakref
from collections import defaultdict
from typing import Any

import numpy as np
import torch

from benchmarks.timed_device.ledger import overhead

_empty = torch.empty
# By type, so that a download, which writes nothing, never finds an integer's bits as a NaN.
_free: dict[tuple[torch.dtype, int], list[np.ndarray]] = defaultdict(list)
_sizes: dict[int, int] = {}  # By address.


def install() -> None:
    torch.empty = _empty_or_pinned
    torch.Tensor.is_pinned = is_pinned
    torch.Tensor.pin_memory = lambda tensor: _allocate(tensor.shape, tensor.dtype).copy_(tensor)


def is_pinned(tensor: torch.Tensor) -> bool:
    address = tensor.untyped_storage().data_ptr()
    return address in _sizes or any(0 <= address - at < size for at, size in _sizes.copy().items())


def _empty_or_pinned(*shape: Any, pin_memory: bool = False, **options: Any) -> torch.Tensor:
    if not pin_memory:
        return _empty(*shape, **options)
    shape = shape[0] if isinstance(shape[0], tuple | list) else shape
    return _allocate(shape, options.get("dtype") or torch.float32)


@overhead
def _allocate(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    size = int(math.prod(shape)) * dtype.itemsize
    if not size:
        return _empty(shape, dtype=dtype)
    free = _free[dtype, size.bit_length()]
    try:
        block = free.pop()
    except IndexError:
        block = np.full(1 << size.bit_length(), 0, np.uint8)
        _sizes[block.ctypes.data] = len(block)
    lent = block[:size]
    weakref.finalize(lent, free.append, block).atexit = False
    return torch.frombuffer(lent, dtype=dtype).view(shape)
