"""Buffers for a step's rows and their gradients, on a CPU.

malloc gives parts of a freed buffer to small requests, and then needs new pages for the next one.
"""

import weakref
from collections import defaultdict, deque
from functools import partial

import torch

from hpcrec.arrays import Array

_FLOATS = range(1 << 18, (1 << 24) + 1)  # Larger buffers would keep too much memory.
_MOST_KEPT = 2  # Of one size.


class Recycler:
    """Keeps blocks in powers of two. Their pages take memory only once they have been used."""

    def __init__(self) -> None:
        self._free: dict[int, deque[Array]] = defaultdict(partial(deque, maxlen=_MOST_KEPT))

    def empty(self, rows: int, columns: int) -> torch.Tensor:
        """Its block comes back when no tensor or array uses it any more."""
        if (size := int(rows * columns)) not in _FLOATS:
            return empty(rows, columns)
        free = self._free[bits := (size - 1).bit_length()]
        try:
            block = free.pop()
        except IndexError:
            block = empty(1, 1 << bits).numpy()
        lent = block[0, :size].reshape(rows, columns)
        weakref.finalize(lent, free.append, block)
        return torch.from_numpy(lent)


def empty(rows: int, columns: int) -> torch.Tensor:
    """By torch: matrix products round differently at other alignments. Its defaults may change."""
    return torch.empty(rows, columns, dtype=torch.float32, device="cpu")
