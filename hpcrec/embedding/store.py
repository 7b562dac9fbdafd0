"""The host store: every row of this rank that has been changed and then evicted."""

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.first_values import FirstValues
from hpcrec.jit import kernel
from hpcrec.keymap import MISSING, KeyMap

_FIRST_BLOCK_ROWS = 1 << 14
_MAX_BLOCK_BYTES = 1 << 31


class HostStore:
    """Rows are appended to blocks of doubling size, so growth never copies them."""

    def __init__(self, first_values: FirstValues) -> None:
        self._first_values = first_values
        self._columns = first_values.layout.columns
        self._places = KeyMap()
        self._blocks: list[tuple[int, Array]] = []
        self._allocated = 0

    def __len__(self) -> int:
        return len(self._places)

    def read(self, keys: Array) -> Array:
        rows = np.empty((len(keys), self._columns), np.float32)
        places = self._places.find(keys)
        unwritten = np.flatnonzero(places == MISSING)
        self._first_values.fill(rows, unwritten, keys[unwritten])
        for start, block in self._blocks:
            _copy(block, start, places, rows, False)
        return rows

    def write(self, keys: Array, rows: Array) -> None:
        places, _ = self._places.number(keys)
        while self._allocated < len(self._places):
            largest = max(1, _MAX_BLOCK_BYTES // (4 * self._columns))
            size = min(max(self._allocated, _FIRST_BLOCK_ROWS), largest)
            self._blocks.append((self._allocated, np.empty((size, self._columns), np.float32)))
            self._allocated += size
        for start, block in self._blocks:
            _copy(block, start, places, rows, True)


@kernel
def _copy(block: Array, start: int, places: Array, rows: Array, into_block: bool) -> None:
    """Copies those rows whose places lie in this block."""
    for i in range(len(places)):
        place = places[i] - start
        if 0 <= place < len(block):
            source, target = (rows[i], block[place]) if into_block else (block[place], rows[i])
            for column in range(len(source)):
                target[column] = source[column]
