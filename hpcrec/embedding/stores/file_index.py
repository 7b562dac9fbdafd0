"""The file store's index: a hash table in bounded memory, with the rest in a file."""

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.stores.cached_records import CachedRecords, Records, frame_bytes
from hpcrec.embedding.stores.team import Team
from hpcrec.jit import kernel
from hpcrec.jit.hashing import mix
from hpcrec.jit.keymap import MISSING

_ENTRIES = 16  # In a bucket. Each is (key + 1, place), and they fill from the front.
_BUCKET_WORDS = 4 * _ENTRIES
_MEAN_ENTRIES = 12  # Any more, and the table doubles.
_SPLIT_PIECE = 512  # Buckets.


def index_bytes(keys: int) -> int:
    """The memory that holds the whole index of so many keys."""
    overflow = 16
    return ((1 << _bits_for(keys)) + overflow) * frame_bytes(_BUCKET_WORDS)


def _bits_for(keys: int) -> int:
    return max(1, keys // _MEAN_ENTRIES).bit_length()


class FileIndex:
    """A key's home bucket is the top bits of its hash.

    A full bucket overflows into the next, also past the last home. The temporaries take a bucket
    for each key of a call.

    The table doubles in place, from the back, and a little with each call: bucket b becomes 2b
    and 2b + 1. Homes below a border have yet to do so.
    """

    def __init__(self, file: Records, memory_bytes: int, team: Team) -> None:
        self._buckets = CachedRecords(file, _BUCKET_WORDS, memory_bytes, team)
        self._bits = _bits_for(0)
        self._end = 0  # All buckets from here on are empty.
        self._border = self._unsplit_end = 0  # Overflow may carry the end past the border.
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def find(self, keys: Array) -> Array:
        """Each key's place, or MISSING."""
        places = np.empty(len(keys), np.int64)
        pending, numbers = np.arange(len(keys)), _homes(keys, self._bits, self._border)
        while len(pending):
            pending, numbers = _search(self._read(numbers), numbers, pending, keys, places)
        return places

    def add(self, keys: Array) -> Array:
        """Gives the next places to distinct keys that had none, and returns them."""
        places = np.arange(self._count, self._count + len(keys))
        while self._bits < _bits_for(self._count + len(keys)):
            while self._border:
                self._split()
            self._bits, self._border, self._unsplit_end = self._bits + 1, self._end, self._end
        # A bucket for each key, and more if overflow could run into those that have been split.
        goal, overflow = self._border - len(keys), len(keys) // _ENTRIES + 1
        while self._border and (
            self._border > goal or self._unsplit_end + overflow >= 2 * self._border
        ):
            self._split()
        self._insert(keys, places)
        self._count += len(keys)
        return places

    def _read(self, numbers: Array) -> Array:
        buckets = np.empty((len(numbers), 2 * _ENTRIES), np.int64)
        self._buckets.read(numbers, buckets)
        return buckets

    def _insert(self, keys: Array, places: Array) -> None:
        numbers = _homes(keys, self._bits, self._border)
        while len(keys):
            distinct, chosen = _distinct(numbers)
            buckets = self._read(distinct)
            keys, places, numbers = _append(buckets, chosen, keys, places, numbers)
            self._buckets.write(distinct, buckets)
            self._end = max(self._end, int(distinct.max()) + 1)
            if self._border:
                last = distinct.max(where=distinct < 2 * self._border, initial=0)
                self._unsplit_end = max(self._unsplit_end, int(last) + 1)

    def _split(self) -> None:
        start = max(0, self._border - _SPLIT_PIECE)
        while start and self._read(np.array([start - 1]))[0, -2]:  # No overflow may cross it.
            start -= 1
        numbers = np.arange(start, self._unsplit_end)
        entries = self._read(numbers).reshape(-1, 2)
        self._buckets.write(numbers, np.zeros((len(numbers), _BUCKET_WORDS), np.int32))
        self._border = self._unsplit_end = start
        stored, places = entries.compress(entries[:, 0] != 0, axis=0).T
        self._insert(stored - 1, places.copy())


@kernel
def _homes(keys: Array, bits: int, border: int) -> Array:
    homes = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        home = np.int64(mix(keys[i]) >> np.uint64(64 - bits))
        homes[i] = home if home >= 2 * border else home // 2
    return homes


@kernel
def _distinct(numbers: Array) -> tuple[Array, Array]:
    """In order of appearance, and where each number is among them."""
    distinct, chosen = np.empty(len(numbers), np.int64), np.empty(len(numbers), np.int64)
    size, count = 4, 0
    while size < 4 * len(numbers):
        size *= 2
    seen = np.zeros(size, np.int32)
    for i in range(len(numbers)):
        at = np.int64(mix(numbers[i]) & np.uint64(size - 1))
        while seen[at] and distinct[seen[at] - 1] != numbers[i]:
            at = (at + 1) & (size - 1)
        if not seen[at]:
            distinct[count] = numbers[i]
            count += 1
            seen[at] = count
        chosen[i] = seen[at] - 1
    return distinct[:count], chosen


@kernel
def _search(
    buckets: Array, numbers: Array, pending: Array, keys: Array, places: Array
) -> tuple[Array, Array]:
    """Finds `keys[pending]`. Returns those that may be in the next bucket, and its numbers."""
    left = 0
    for i in range(len(pending)):
        stored, found = keys[pending[i]] + 1, 0
        for entry in range(_ENTRIES):
            found += (buckets[i, 2 * entry] == stored) * (buckets[i, 2 * entry + 1] - MISSING)
        places[pending[i]] = found + MISSING
        if not found and buckets[i, 2 * _ENTRIES - 2]:
            pending[left], numbers[left] = pending[i], numbers[i] + 1
            left += 1
    return pending[:left], numbers[:left]


@kernel
def _append(
    buckets: Array, chosen: Array, keys: Array, places: Array, numbers: Array
) -> tuple[Array, Array, Array]:
    """Returns the keys and places whose buckets were full, and the numbers of the next ones."""
    left, count = np.empty((3, len(keys)), np.int64), 0
    for i in range(len(keys)):
        bucket, used = chosen[i], 0
        for entry in range(_ENTRIES):
            used += buckets[bucket, 2 * entry] != 0
        if used < _ENTRIES:
            buckets[bucket, 2 * used], buckets[bucket, 2 * used + 1] = keys[i] + 1, places[i]
        else:
            left[0, count], left[1, count], left[2, count] = keys[i], places[i], numbers[i] + 1
            count += 1
    return left[0, :count], left[1, :count], left[2, :count]
