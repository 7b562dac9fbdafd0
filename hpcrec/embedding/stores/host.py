"""A store in host memory."""

from collections.abc import Iterator

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.first_values import FirstValues
from hpcrec.embedding.stores.growing import GrowingArray
from hpcrec.embedding.stores.memory_index import MemoryIndex
from hpcrec.embedding.stores.store import item_pieces
from hpcrec.jit import kernel
from hpcrec.keymap import MISSING
from hpcrec.prefetch import ROWS_AHEAD, prefetch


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
    for i in range(len(places)):
        prefetch(stored, max(0, places[min(i + ROWS_AHEAD, len(places) - 1)]))
        place = places[i]
        if storing:
            for column in range(rows.shape[1]):
                stored[place, column] = rows[i, column]
        elif place != MISSING:
            for column in range(rows.shape[1]):
                rows[i, column] = stored[place, column]
