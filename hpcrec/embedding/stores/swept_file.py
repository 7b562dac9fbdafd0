"""A file of records that turns scattered writes into long sequential ones."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.stores.growing import GrowingArray
from hpcrec.embedding.stores.record_file import RecordFile
from hpcrec.embedding.stores.store import item_pieces
from hpcrec.jit import kernel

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

    def __init__(self, folder: Path, words: int, limit: int) -> None:
        self.swept, self.fixed = RecordFile(folder), RecordFile(folder)
        self._words = words
        self._limit = limit
        self._window = max(1, _WINDOW_BYTES // (4 * words))
        # Both hold the number + 1, or 0 for none.
        self._spot_of = GrowingArray(np.uint32, limit=limit)
        self._place_at = GrowingArray(np.uint32, limit=limit * 4 // 3)
        self._count = self._end = self._cursor = 0

    def read(self, places: Array, buffer: Array, slots: Array) -> None:
        """The records must have been written."""
        low = places < self._limit
        spots = self._spot_of.array[places[low]].astype(np.int64) - 1
        self.swept.read(spots, buffer, slots[low])
        self.fixed.read(places[~low] - self._limit, buffer, slots[~low])

    def write(self, places: Array, buffer: Array, slots: Array) -> None:
        low = places < self._limit
        if low.any():
            self._write_windows(self._move(places[low]), buffer, slots[low])
        self.fixed.write(places[~low] - self._limit, buffer, slots[~low])

    def scan(self, count: int) -> Iterator[tuple[Array, Array]]:
        """All places below `count` in file order, and their records: zeros if never written."""
        for piece in item_pieces(self._end, self._words):
            places = self._place_at.array[piece].astype(np.int64) - 1
            yield places[places >= 0], self._read_span(self.swept, piece)[places >= 0]
        low = min(count, self._limit)
        self._spot_of.reserve(low)
        for piece in item_pieces(low, self._words):
            places = piece.start + np.flatnonzero(self._spot_of.array[piece] == 0)
            yield places, np.zeros((len(places), self._words), np.int32)
        for piece in item_pieces(count - low, self._words):
            yield low + np.arange(piece.start, piece.stop), self._read_span(self.fixed, piece)

    def _read_span(self, file: RecordFile, span: slice) -> Array:
        records = np.empty((span.stop - span.start, self._words), np.int32)
        file.read_span(span.start, records)
        return records

    def _move(self, places: Array) -> Array:
        """Frees the places' spots in the file, and returns their new ones."""
        self._spot_of.reserve(int(places.max()) + 1)
        old = self._spot_of.array[places]
        self._place_at.array[old[old > 0] - 1] = 0
        self._count += int(np.count_nonzero(old == 0))
        appended = min(len(places), self._count * 4 // 3 - self._end)
        spots = np.arange(self._end, self._end + len(places))
        self._end += appended
        self._place_at.reserve(self._end)
        place_at = self._place_at.array[: self._end]
        place_at[spots[:appended]] = places[:appended] + 1
        self._cursor = _fill_holes(
            place_at, self._cursor, self._window, places[appended:], spots[appended:]
        )
        self._spot_of.array[places] = spots + 1
        return spots

    def _write_windows(self, spots: Array, buffer: Array, slots: Array) -> None:
        breaks = np.flatnonzero((np.diff(spots // self._window) != 0) | (np.diff(spots) < 0)) + 1
        groups = list(pairwise([0, *breaks.tolist(), len(spots)]))
        spans = [(int(spots[start]), int(spots[stop - 1]) + 1) for start, stop in groups]
        size = 4 * self._words
        for first, end in spans:
            self.swept.request(first * size, (end - first) * size)
        window = np.empty((self._window, self._words), np.int32)
        for (start, stop), (first, end) in zip(groups, spans, strict=True):
            records = window[: end - first]
            if len(records) > stop - start:
                self.swept.read_span(first, records)
            _copy(buffer, slots[start:stop], records, spots[start:stop] - first)
            self.swept.write_span(first, records)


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


@kernel
def _copy(sources: Array, source_slots: Array, targets: Array, target_slots: Array) -> None:
    for i in range(len(source_slots)):
        source, target = sources[source_slots[i]], targets[target_slots[i]]
        for word in range(len(target)):
            target[word] = source[word]
