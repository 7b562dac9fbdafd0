"""The array type of all host code, and memory for the large ones."""

import mmap
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]


def zeroed_mapping(size: int) -> mmap.mmap:
    """So many bytes apart from malloc's heap, in huge pages if the kernel has them."""
    mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with suppress(OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return mapping
