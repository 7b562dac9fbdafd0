"""A file of records that turns scattered writes into long sequential ones."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.stores.growing import GrowingArray
from hpcrec.embedding.stores.record_file import RecordFile
from hpcrec.embedding.stores.store import item_pieces
from hpcrec.embedding.stores.team import Team
from hpcrec.jit import kernel
from hpcrec.jit.prefetch import AHEAD, prefetch

MOST_SWEPT = 1 << 31
SWEPT_RECORD_MEMORY = 10  # Bytes in the two maps.
_WINDOW_BYTES = 1 << 18


class SweptFile:
    """Writing in place costs a system call and a whole dirty page for each record.

    So a record leaves a hole when it is written again, and the file grows to 4/3 of its records.
    Then a cursor sweeps round the file, and fills the holes a window at a time. Other records
    stay where they are. The maps are in memory, so only places below `limit` are swept, and the
    others are written in place, in a second file.
    """

    def __init__(self, folder: Path, words: int, limit: int, team: Team) -> None:
        self.swept, self.fixed = RecordFile(folder, team), RecordFile(folder, team)
        self._words = words
        self._limit = limit
        self._window = max(1, _WINDOW_BYTES // (4 * words))
        # Both hold the number + 1, or 0 for none.
        self._spot_of = GrowingArray(np.uint32, limit=limit)
        self._place_at = GrowingArray(np.uint32, limit=limit * 4 // 3)
        self._count = self._end = self._cursor = 0

    def read(self, places: Array, buffer: Array, slots: Array) -> None:
        """The records must have been written."""
        low, low_slots, high, high_slots = _divide(places, slots, self._limit)
        self.swept.read(_spots(self._spot_of.array, low), buffer, low_slots)
        self.fixed.read(high, buffer, high_slots)

    def write(self, places: Array, buffer: Array, slots: Array) -> None:
        low, low_slots, high, high_slots = _divide(places, slots, self._limit)
        if len(low):
            self.swept.patch(self._move(low), buffer, low_slots, self._window)
        self.fixed.write(high, buffer, high_slots)

    def scan(self, count: int) -> Iterator[tuple[Array, Array]]:
        """The swept places in file order, and then the others below `count`, with their records.

        Those of the others that were never written are zeros.
        """
        for piece in item_pieces(self._end, self._words):
            places = self._place_at.array[piece].astype(np.int64) - 1
            yield places[places >= 0], self._read_span(self.swept, piece)[places >= 0]
        low = min(count, self._limit)
        for piece in item_pieces(count - low, self._words):
            yield low + np.arange(piece.start, piece.stop), self._read_span(self.fixed, piece)

    def _read_span(self, file: RecordFile, span: slice) -> Array:
        records = np.empty((span.stop - span.start, self._words), np.int32)
        file.read_span(span.start, records)
        return records

    def _move(self, places: Array) -> Array:
        """Frees the places' spots in the file, and returns their new ones."""
        self._spot_of.reserve(int(places.max()) + 1)
        self._count += _vacate(self._spot_of.array, self._place_at.array, places)
        appended = min(len(places), self._count * 4 // 3 - self._end)
        self._end += appended
        self._place_at.reserve(self._end)
        maps = self._spot_of.array, self._place_at.array[: self._end]
        spots, self._cursor = _occupy(*maps, places, appended, self._cursor, self._window)
        return spots


@kernel
def _divide(places: Array, slots: Array, limit: int) -> tuple[Array, Array, Array, Array]:
    """The places below the limit with their slots, and the others, counted from it, with theirs."""
    parts, low, high = np.empty((4, len(places)), np.int64), 0, 0
    for i in range(len(places)):
        parts[0, low], parts[1, low] = places[i], slots[i]
        parts[2, high], parts[3, high] = places[i] - limit, slots[i]
        low, high = low + (places[i] < limit), high + (places[i] >= limit)
    return parts[0, :low], parts[1, :low], parts[2, :high], parts[3, :high]


@kernel
def _spots(spot_of: Array, places: Array) -> Array:
    spots = np.empty(len(places), np.int64)
    for i in range(len(places)):
        prefetch(spot_of, places[min(i + AHEAD, len(places) - 1)])
        spots[i] = np.int64(spot_of[places[i]]) - 1
    return spots


@kernel
def _vacate(spot_of: Array, place_at: Array, places: Array) -> int:
    """Returns how many had no spot."""
    new = 0
    for spot in _spots(spot_of, places):
        if spot < 0:
            new += 1
        else:
            place_at[spot] = 0
    return new


@kernel
def _occupy(
    spot_of: Array, place_at: Array, places: Array, appended: int, cursor: int, window: int
) -> tuple[Array, int]:
    """The first places take the file's last spots, and the others holes. Also gives the cursor."""
    spots = np.empty(len(places), np.int64)
    for i in range(appended):
        spots[i] = len(place_at) - appended + i
        place_at[spots[i]] = places[i] + 1
    cursor = _fill_holes(place_at, cursor, window, places[appended:], spots[appended:])
    for i in range(len(places)):
        spot_of[places[i]] = spots[i] + 1
    return spots, cursor


@kernel
def _fill_holes(place_at: Array, cursor: int, window: int, places: Array, spots: Array) -> int:
    """Skips windows with under 1/8 holes. As 1/4 of the file is holes, some have more."""
    filled = 0
    while filled < len(places):
        start = cursor if cursor < len(place_at) else 0
        cursor = start + window
        stop, holes = min(cursor, len(place_at)), 0
        for spot in range(start, stop):
            holes += place_at[spot] == 0
        if 8 * holes >= stop - start:
            for spot in range(start, stop):
                if place_at[spot] == 0 and filled < len(places):
                    place_at[spot], spots[filled] = places[filled] + 1, spot
                    filled += 1
    return cursor
