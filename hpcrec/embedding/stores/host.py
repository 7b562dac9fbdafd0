"""A store in host memory."""

from collections.abc import Iterator

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.config import StorePrecision
from hpcrec.embedding.first_values import FirstValues
from hpcrec.embedding.stores.growing import GrowingArray
from hpcrec.embedding.stores.memory_index import MemoryIndex
from hpcrec.embedding.stores.packing import Packing
from hpcrec.embedding.stores.store import item_pieces
from hpcrec.jit import kernel
from hpcrec.keymap import MISSING
from hpcrec.prefetch import ROWS_AHEAD, prefetch


class HostStore:
    """Rows lie in memory, in order of first write."""

    bytes_read = bytes_written = 0

    def __init__(
        self, first_values: FirstValues, precision: StorePrecision = "fp32", threads: int = 1
    ) -> None:
        self._first_values = first_values
        self._columns = first_values.layout.columns
        self._packing = Packing(first_values.layout, precision)
        self._index = MemoryIndex()
        self._rows = GrowingArray(np.float32, self._packing.words)

    def __len__(self) -> int:
        return len(self._index)

    def read(self, keys: Array, rows: Array) -> None:
        places, records = self._index.find(keys), self._packing.records_for(rows)
        _copy(self._rows.array, places, records, False)
        self._packing.unpack(records, rows)
        unwritten = np.flatnonzero(places == MISSING)
        self._first_values.fill(rows, unwritten, keys[unwritten])

    def read_written(self, keys: Array, rows: Array) -> Array:
        places = self._index.find(keys)
        written: Array = places != MISSING
        places = places[written]
        rows = rows[: len(places)]
        records = self._packing.records_for(rows)
        _copy(self._rows.array, places, records, False)
        self._packing.unpack(records, rows)
        return written

    def write(self, keys: Array, rows: Array) -> None:
        places = self._index.find(keys)
        new = np.flatnonzero(places == MISSING)
        places[new] = self._index.add(keys[new])
        self._rows.reserve(len(self))
        _copy(self._rows.array, places, self._packing.pack(rows), True)

    def items(self) -> Iterator[tuple[Array, Array]]:
        for piece in item_pieces(len(self), self._columns):
            yield self._index.keys_at(piece), self._packing.unpacked(self._rows.array[piece].copy())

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
