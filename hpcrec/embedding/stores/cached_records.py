"""A file of records behind a direct-mapped write-back cache of bounded size."""

from typing import Protocol

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.stores.growing import GrowingArray
from hpcrec.jit import kernel


class Records(Protocol):
    def read(self, places: Array, buffer: Array, slots: Array) -> None: ...

    def write(self, places: Array, buffer: Array, slots: Array) -> None: ...


def frame_bytes(words: int) -> int:
    """The memory that one cached record takes."""
    return 4 * words + 8


class CachedRecords:
    """Records are C-contiguous rows of `words` 4-byte words, and zeros until they are written.

    A record's frame is its place modulo the number of frames. Only writes take frames, since a
    row that is read stays on the device until it is written. So a frame is always newer than the
    file, and records that fit in memory never reach the file.
    """

    def __init__(self, file: Records, words: int, memory_bytes: int) -> None:
        self._file = file
        self._frame_count = min(memory_bytes // frame_bytes(words), 1 << 62)
        self._frames = GrowingArray(np.int32, words, limit=self._frame_count)
        self._held = GrowingArray(np.int64, limit=self._frame_count)  # Place + 1, or 0.

    def read(self, places: Array, records: Array) -> None:
        """Leaves alone the records whose places are negative."""
        records = records.view(np.int32)
        missed = self.read_frames(places, records)
        self._file.read(places[missed], records, missed)

    def write(self, places: Array, records: Array) -> None:
        """The places must be distinct."""
        records = np.ascontiguousarray(records).view(np.int32)
        if not (self._frame_count and len(places)):
            self._file.write(places, records, np.arange(len(places)))
            return
        needed = int(places.max()) + 1
        self._frames.reserve(needed)
        self._held.reserve(needed)
        frames = places % self._frame_count
        victims = self._held.array[frames] - 1
        _claim(self._held.array, places, frames)
        evicting = np.flatnonzero((frames >= 0) & (victims >= 0) & (victims != places))
        self._file.write(victims[evicting], self._frames.array, frames[evicting])
        # After the victims, as one of those may be an older copy of one of these.
        unframed = np.flatnonzero(frames < 0)
        self._file.write(places[unframed], records, unframed)
        _fill_frames(self._frames.array, frames, records)

    def read_frames(self, places: Array, records: Array) -> Array:
        """Fills the int32 records that memory has, and returns which are left to the file."""
        if not self._frame_count:
            return np.flatnonzero(places >= 0)
        missed = np.empty(len(places), np.int64)
        frames, held = self._frames.array, self._held.array
        return missed[: _copy_held(frames, held, self._frame_count, places, records, missed)]


@kernel
def _copy_held(
    frames: Array, held: Array, frame_count: int, places: Array, records: Array, missed: Array
) -> int:
    for i in range(len(places)):  # A loop of its own, so that the cache misses overlap.
        frame = places[i] % frame_count
        missed[i] = held[frame] if frame < len(held) else 0
    count = 0
    for i in range(len(places)):
        if places[i] < 0:
            continue
        target = records[i]
        if missed[i] == places[i] + 1:
            source = frames[places[i] % frame_count]
            for word in range(len(target)):
                target[word] = source[word]
        elif missed[i] == 0:  # Nothing was ever written through this frame.
            for word in range(len(target)):
                target[word] = 0
        else:
            missed[count] = i
            count += 1
    return count


@kernel
def _claim(held: Array, places: Array, frames: Array) -> None:
    """Gives each frame to the first of the places that want it, and frame -1 to the others."""
    for i in range(len(places)):
        if held[frames[i]] < 0:
            frames[i] = -1
        else:
            held[frames[i]] = -1
    for i in range(len(places)):
        if frames[i] >= 0:
            held[frames[i]] = places[i] + 1


@kernel
def _fill_frames(frames: Array, chosen: Array, records: Array) -> None:
    for i in range(len(chosen)):
        if chosen[i] >= 0:
            source, target = records[i], frames[chosen[i]]
            for word in range(len(target)):
                target[word] = source[word]
