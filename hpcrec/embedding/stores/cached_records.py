"""A file of records behind a direct-mapped write-back cache of bounded size."""

from typing import Protocol

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.stores.copying import gather, scatter
from hpcrec.embedding.stores.growing import GrowingArray
from hpcrec.embedding.stores.team import Team
from hpcrec.jit import kernel
from hpcrec.jit.prefetch import AHEAD, prefetch


class Records(Protocol):
    """Records of one size that can be read and written by number."""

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

    def __init__(self, file: Records, words: int, memory_bytes: int, team: Team) -> None:
        self._file = file
        self._team = team
        self._frame_count = min(memory_bytes // frame_bytes(words), 1 << 62)
        self._frames = GrowingArray(np.int32, words, limit=self._frame_count)
        self._held = GrowingArray(np.int64, limit=self._frame_count)  # Place + 1, or 0.

    def read(self, places: Array, records: Array) -> None:
        records = records.view(np.int32)
        missed = self.read_frames(places, records)
        if len(missed):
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
        frames, evicted, victims, unframed = _claim(self._held.array, self._frame_count, places)
        if len(victims):
            self._file.write(victims, self._frames.array, evicted)
        if len(unframed):  # After the victims, as one of those may be an older copy of these.
            self._file.write(places[unframed], records, unframed)
        scatter(self._team, records, self._frames.array, frames)

    def read_frames(self, places: Array, records: Array) -> Array:
        """Fills the int32 records that memory has, and returns which are left to the file."""
        if not self._frame_count:
            return np.arange(len(places))
        frames, missed = _look_up(self._held.array, self._frame_count, places, records)
        gather(self._team, self._frames.array, frames, records)
        return missed


@kernel
def _frames_of(held: Array, frame_count: int, places: Array) -> tuple[Array, Array]:
    """Each place's frame, and the place that is in it or -1."""
    frames, holders = places % frame_count, np.empty(len(places), np.int64)
    for i in range(len(places)):
        prefetch(held, frames[min(i + AHEAD, len(places) - 1)])
        holders[i] = held[frames[i]] - 1 if frames[i] < len(held) else -1
    return frames, holders


@kernel
def _look_up(held: Array, frame_count: int, places: Array, records: Array) -> tuple[Array, Array]:
    """Returns the frames that hold the places or -1, and which of the places are in the file."""
    frames, holders = _frames_of(held, frame_count, places)
    missed, count = np.empty(len(places), np.int64), 0
    for i in range(len(places)):
        if holders[i] < 0:  # Nothing was ever written through this frame.
            for word in range(records.shape[1]):
                records[i, word] = 0
        elif holders[i] != places[i]:
            missed[count] = i
            count += 1
        if holders[i] != places[i]:
            frames[i] = -1
    return frames, missed[:count]


@kernel
def _claim(held: Array, frame_count: int, places: Array) -> tuple[Array, Array, Array, Array]:
    """Gives each frame to the first of the places that want it, and frame -1 to the others.

    Also returns the frames that must be emptied, the places in them, and where the -1s are.
    """
    frames, holders = _frames_of(held, frame_count, places)
    for i in range(len(places)):
        if held[frames[i]] < 0:
            frames[i] = -1
        else:
            held[frames[i]] = -1
    evicted, unframed = np.empty(len(places), np.int64), np.empty(len(places), np.int64)
    victims = others = 0
    for i in range(len(places)):
        if frames[i] < 0:
            unframed[others] = i
            others += 1
            continue
        held[frames[i]] = places[i] + 1
        if holders[i] >= 0 and holders[i] != places[i]:
            evicted[victims], holders[victims] = frames[i], holders[i]
            victims += 1
    return frames, evicted[:victims], holders[:victims], unframed[:others]
