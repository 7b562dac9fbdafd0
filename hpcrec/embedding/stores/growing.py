"""An array that grows without copying, and takes memory only where it is written."""

import gc
import mmap
import sys

import numpy as np
from numpy.typing import DTypeLike

from hpcrec.arrays import Array, zeroed_mapping

HUGE_PAGE = 1 << 21


class GrowingArray:
    """Zeros in a mapping of their own, since training tells malloc to keep freed memory.

    Growth moves the mapping, so no view of `array` may be kept across `reserve`.
    """

    def __init__(self, dtype: DTypeLike, *item_shape: int, limit: int = sys.maxsize) -> None:
        self.array: Array = np.empty((0, *item_shape), dtype)
        self._limit = limit
        self._mapping: mmap.mmap | None = None

    def reserve(self, length: int) -> None:
        """Makes room for `length` items, or for `limit` if that is less."""
        if min(length, self._limit) <= len(self.array):
            return
        dtype, item_shape = self.array.dtype, self.array.shape[1:]
        item_bytes = dtype.itemsize * int(np.prod(item_shape))
        size = max(length, len(self.array) * 5 // 4) * item_bytes
        if size > HUGE_PAGE:  # Linux aligns only whole huge pages, and splits them otherwise.
            size += -size % HUGE_PAGE
        length = min(size // item_bytes, self._limit)
        self.array = np.empty((0, *item_shape), dtype)
        self._mapping = _resized(self._mapping, min(size, self._limit * item_bytes))
        self.array = np.frombuffer(self._mapping, (dtype, item_shape), length)

    def release(self, length: int) -> None:
        """Gives back the memory of most of the first `length` items, which are no longer needed."""
        size = length * self.array.strides[0] // HUGE_PAGE * HUGE_PAGE
        if size and self._mapping is not None:
            self._mapping.madvise(mmap.MADV_DONTNEED, 0, size)


def _resized(mapping: mmap.mmap | None, size: int) -> mmap.mmap:
    """The first is made at its size: one that grew from a small one starts with small pages."""
    try:
        if mapping is None:
            return zeroed_mapping(size)
        try:
            mapping.resize(size)
        except BufferError:  # Compiling a kernel leaves its arguments in reference cycles.
            gc.collect()
            mapping.resize(size)
    except OSError as error:
        raise MemoryError(f"The row store could not grow to {size:,} bytes.") from error
    return mapping
