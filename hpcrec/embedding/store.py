"""The store: every row of this rank that has been changed and then evicted."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.first_values import FirstValues
from hpcrec.embedding.growing import GrowingArray
from hpcrec.embedding.memory_index import MemoryIndex
from hpcrec.jit import kernel
from hpcrec.keymap import MISSING, prefetch

_ITEMS_PIECE_BYTES = 1 << 20
_AHEAD = 8  # Rows between a prefetch and its use.


class Store(Protocol):
    @property
    def bytes_read(self) -> int:
        """From files."""

    @property
    def bytes_written(self) -> int:
        """To files."""

    def __len__(self) -> int: ...

    def read(self, keys: Array, rows: Array) -> None:
        """Fills C-contiguous float32 rows. Keys never written get their first values."""

    def write(self, keys: Array, rows: Array) -> None:
        """The keys must be distinct."""

    def items(self) -> Iterator[tuple[Array, Array]]:
        """Every written key once, with its row, in small pieces."""

    def close(self) -> None: ...


def item_pieces(count: int, columns: int) -> Iterator[slice]:
    size = max(1, _ITEMS_PIECE_BYTES // (8 + 4 * columns))
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


class HostStore:
    """Rows lie in memory, in order of first write."""

    bytes_read = bytes_written = 0

    def __init__(self, first_values: FirstValues) -> None:
        self._first_values = first_values
        self._columns = first_values.layout.columns
        self._index = MemoryIndex()
        self._rows = GrowingArray(np.float32, self._columns)

    def __len__(self) -> int:
        return len(self._index)

    def read(self, keys: Array, rows: Array) -> None:
        places = self._index.find(keys)
        unwritten = np.flatnonzero(places == MISSING)
        self._first_values.fill(rows, unwritten, keys[unwritten])
        _copy(self._rows.array, places, rows, False)

    def write(self, keys: Array, rows: Array) -> None:
        places = self._index.find(keys)
        new = np.flatnonzero(places == MISSING)
        places[new] = self._index.add(keys[new])
        self._rows.reserve(len(self))
        _copy(self._rows.array, places, np.ascontiguousarray(rows), True)

    def items(self) -> Iterator[tuple[Array, Array]]:
        for piece in item_pieces(len(self), self._columns):
            yield self._index.keys_at(piece), self._rows.array[piece].copy()

    def close(self) -> None:
        """There is no file, and the memory goes with the object."""


@kernel
def _copy(stored: Array, places: Array, rows: Array, storing: bool) -> None:
    size = stored.strides[0]
    for i in range(len(places)):
        coming = max(0, places[min(i + _AHEAD, len(places) - 1)])
        for line in range(0, min(size, 512), 64):
            prefetch(stored.ctypes.data + coming * size + line)
        if places[i] != MISSING:
            kept = stored[places[i]]
            source, target = (rows[i], kept) if storing else (kept, rows[i])
            for column in range(len(source)):
                target[column] = source[column]
