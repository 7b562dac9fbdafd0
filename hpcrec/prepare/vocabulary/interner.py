"""Numbers a column's strings in order of first appearance, across any number of blocks.

Arrow's own `dictionary_encode` would need the cells copied out, and a table for every block.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.raw.text.cells import CELLS_AHEAD, Cells, strings_of
from hpcrec.data.raw.text.words import SPARE_BYTES, word_at
from hpcrec.jit import kernel
from hpcrec.jit.hashing import mix
from hpcrec.jit.prefetch import AHEAD, prefetch

_WORD = 8
_SMALL = 1 << 12  # Fewer values than this take so little memory that their table grows in leaps.
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


class Interner:
    """A string of up to eight bytes, as all of Criteo's are, is its own key."""

    def __init__(self) -> None:
        self._count = 0
        self._offsets = np.zeros(9, np.int64)
        self._bytes = np.zeros(9 * _WORD, np.uint8)
        self._entries = np.zeros((32, 2), np.uint64)  # The key; the length and the code + 1.

    @property
    def nbytes(self) -> int:
        return self._offsets.nbytes + self._bytes.nbytes + self._entries.nbytes

    def encode(self, cells: Cells) -> Array:
        keys, codes, row = _keys(*cells), np.empty(len(cells.starts), np.int32), 0
        while True:
            row, self._count = _encode(
                *cells, keys, codes, row, self._entries, self._offsets, self._bytes, self._count
            )
            if row == len(codes):
                return codes
            self._grow(int(cells.ends[row] - cells.starts[row]))

    def values(self) -> pa.LargeBinaryArray:
        """The string of each code."""
        return strings_of(self._offsets[: self._count + 1], self._bytes)

    def _grow(self, length: int) -> None:
        if self._count == len(self._offsets) - 1:
            room = self._count * (8 if self._count < _SMALL else 2)
            self._offsets = _widened(self._offsets, room + 1)
            self._bytes = _widened(self._bytes, max(len(self._bytes), _WORD * (room + 1)))
            old, self._entries = self._entries, np.zeros((2 * room, 2), np.uint64)
            _rehash(old, self._entries)
        if self._offsets[self._count] + length + SPARE_BYTES > len(self._bytes):
            self._bytes = _widened(self._bytes, 2 * len(self._bytes) + length)


def _widened(array: Array, size: int) -> Array:
    wider = np.empty(size, array.dtype)
    wider[: len(array)] = array
    return wider


@kernel
def _keys(data: Array, starts: Array, ends: Array) -> Array:
    keys = np.empty(len(starts), np.uint64)
    for row in range(len(starts)):
        prefetch(data, np.int64(starts[np.uint64(min(row + CELLS_AHEAD, len(starts) - 1))]))
        at, end, key = np.int64(starts[row]), np.int64(ends[row]), np.uint64(0)
        while end - at > _WORD:
            key, at = mix(key ^ word_at(data, at)), at + _WORD
        half = np.uint64(4 * (end - at))  # In two shifts, since one by 64 bits is undefined.
        keys[row] = key ^ (word_at(data, at) & ~(~np.uint64(0) << half << half))
    return keys


@kernel
def _home(key: Any, mask: Any) -> Any:
    return ((key ^ key >> np.uint64(29)) * _SPREAD >> np.uint64(32)) & mask


@kernel
def _rehash(old: Array, entries: Array) -> None:
    mask = np.uint64(len(entries) - 1)
    for i in range(len(old)):
        if old[i, 1]:
            place = _home(old[i, 0], mask)
            while entries[place, 1]:
                place = (place + np.uint64(1)) & mask
            entries[place, 0], entries[place, 1] = old[i, 0], old[i, 1]


@kernel
def _encode(
    data: Array,
    starts: Array,
    ends: Array,
    keys: Array,
    codes: Array,
    first: int,
    entries: Array,
    offsets: Array,
    stored: Array,
    count: int,
) -> tuple[int, int]:
    """Stops at a row for which there is no room."""
    mask = np.uint64(len(entries) - 1)
    for row in range(first, len(keys)):
        prefetch(entries, np.int64(_home(keys[min(row + AHEAD, len(keys) - 1)], mask)))
        start, length = np.int64(starts[row]), np.int64(ends[row]) - np.int64(starts[row])
        place = _home(keys[row], mask)
        while entries[place, 1]:
            entry = np.int64(entries[place, 1])
            code = int(entry & 0xFFFFFFFF) - 1
            if entries[place, 0] == keys[row] and entry >> 32 == length:
                same = length if length <= _WORD else 0
                while same < length and stored[offsets[code] + same] == data[start + same]:
                    same += 1
                if same == length:
                    break
            place = (place + np.uint64(1)) & mask
        else:
            code, end = count, offsets[count]
            if count == len(offsets) - 1 or end + length + SPARE_BYTES > len(stored):
                return row, count
            for i in range(length):
                stored[end + i] = data[start + i]
            count += 1
            offsets[count] = end + length
            entries[place, 0], entries[place, 1] = keys[row], length << 32 | count
        codes[row] = code
    return len(keys), count
