"""Keeps a virtual machine's slow page faults out of a timing.

Its host takes back memory that has been free for seconds, and then needs thirty times as long to
provide it as Linux needs to clear it. A cluster's node has no such host. Pages that were freed a
moment ago are handed out first, so freeing some in each step leaves only Linux's own cost.
"""

import mmap
from contextlib import suppress

import numpy as np

_BYTES_A_STEP = 4 << 20  # More than a store grows by.
_MOST_STEPS = 512


class WarmMemory:
    def __init__(self, steps: int) -> None:
        self._left = min(steps, _MOST_STEPS) * _BYTES_A_STEP
        self._mapping = mmap.mmap(-1, self._left, mmap.MAP_PRIVATE)
        with suppress(OSError):  # The kernel may lack huge pages.
            self._mapping.madvise(mmap.MADV_HUGEPAGE)
        np.frombuffer(self._mapping, np.uint8)[:: mmap.PAGESIZE] = 1

    def free_some(self) -> None:
        if self._left:
            self._left -= _BYTES_A_STEP
            self._mapping.madvise(mmap.MADV_DONTNEED, self._left, _BYTES_A_STEP)
