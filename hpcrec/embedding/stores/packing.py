"""Rows as a store keeps them: records of 4-byte words."""

from typing import Any

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.config import RowLayout, StorePrecision
from hpcrec.embedding.stores.copying import LEAST_WORDS, gather, scatter
from hpcrec.embedding.stores.team import Team, in_parts
from hpcrec.jit import kernel
from hpcrec.jit.prefetch import ROWS_AHEAD, prefetch

_INFINITY = 0x7F800000
_REBIAS = (127 - 15) << 23  # Between the exponents of float32 and float16.


class Packing:
    """At 16 bits, optimizer state is always bfloat16: its squares would vanish in float16."""

    def __init__(self, layout: RowLayout, precision: StorePrecision, team: Team) -> None:
        self.words = layout.stored_words(precision)
        self._columns = layout.columns
        self._is_whole = precision == "fp32"
        self._float16s = layout.width if precision == "fp16" else 0
        self._team = team

    def put(self, rows: Array, records: Array, places: Array) -> None:
        """Packs each row into the record at its place."""
        rows = np.ascontiguousarray(rows).view(np.uint32)
        if self._is_whole:
            scatter(self._team, rows, records, places)
        else:
            _convert(self._team.state, records.view(np.uint16), places, rows, self._float16s, True)

    def take(self, records: Array, places: Array, rows: Array) -> None:
        """Unpacks the records at these places into the first rows."""
        rows = rows.view(np.uint32)
        if self._is_whole:
            gather(self._team, records, places, rows)
        else:
            _convert(self._team.state, records.view(np.uint16), places, rows, self._float16s, False)

    def pack(self, rows: Array) -> Array:
        if self._is_whole:
            return np.ascontiguousarray(rows)
        records = np.empty((len(rows), self.words), np.float32)
        self.put(rows, records, np.arange(len(rows)))
        return records

    def records_for(self, rows: Array) -> Array:
        """A buffer to read into, and then to give to `unpack`."""
        return rows if self._is_whole else np.empty((len(rows), self.words), np.float32)

    def unpack(self, records: Array, rows: Array) -> None:
        if records is not rows:
            self.take(records, np.arange(len(records)), rows)

    def unpacked(self, records: Array) -> Array:
        if self._is_whole:
            return records
        rows = np.empty((len(records), self._columns), np.float32)
        self.unpack(records, rows)
        return rows


@kernel
def _convert(
    team: Array, halves: Array, places: Array, rows: Array, float16s: int, storing: bool
) -> None:
    arguments = halves, places, rows, float16s, storing
    _convert_part(team, len(places), LEAST_WORDS // rows.shape[1], arguments)


@in_parts
def _convert_part(
    start: int, stop: int, halves: Array, places: Array, rows: Array, float16s: int, storing: bool
) -> None:
    """The first `float16s` columns are float16, and the others bfloat16."""
    border, columns = np.uint64(float16s), np.uint64(rows.shape[1])
    for i in range(start, stop):
        prefetch(halves, places[min(i + ROWS_AHEAD, stop - 1)])
        place, row = np.uint64(places[i]), np.uint64(i)
        if storing:
            for column in range(border):
                halves[place, column] = _to_float16(rows[row, column])
            for column in range(border, columns):
                halves[place, column] = _to_bfloat16(rows[row, column])
        else:
            for column in range(border):
                rows[row, column] = _from_float16(halves[place, column])
            for column in range(border, columns):
                rows[row, column] = np.uint32(halves[place, column]) << 16


# These work on bits, since not every processor converts. They round to the nearest, ties to even.


@kernel
def _to_bfloat16(bits: Any) -> Any:
    rounded = np.uint32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.uint16(0x7FC0 if np.uint32(bits & 0x7FFFFFFF) > _INFINITY else rounded)


@kernel
def _to_float16(bits: Any) -> Any:
    size = np.int32(bits & 0x7FFFFFFF)
    normal: Any = min(np.int32(np.int32(size - _REBIAS + 0xFFF + (size >> 13 & 1)) >> 13), 0x7C00)
    # Beside 0.5, a float32's last bit is worth the least float16, so the addition rounds.
    tiny = np.float32(np.int32(size).view(np.float32) + np.float32(0.5)).view(np.int32)
    half = np.uint16(tiny if size < _REBIAS + (1 << 23) else normal)
    return np.uint16((0x7E00 if size > _INFINITY else half) | bits >> 16 & 0x8000)


@kernel
def _from_float16(bits: Any) -> Any:
    size = np.int32(bits & 0x7FFF)
    tiny = np.float32(np.float32(size) * np.float32(2.0**-24)).view(np.int32)
    normal = np.int32((size << 13) + (_REBIAS if size < 0x7C00 else 2 * _REBIAS))
    return np.uint32((tiny if size < 0x400 else normal) | np.int32(bits & 0x8000) << 16)
