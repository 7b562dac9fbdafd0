"""The file store's index: a hash table in bounded memory, with the rest in a file."""

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.stores.cached_records import CachedRecords, Records, frame_bytes
from hpcrec.hashing import mix
from hpcrec.jit import kernel
from hpcrec.keymap import MISSING

_ENTRIES = 16  # In a bucket. Each is (key + 1, place), and they fill from the front.
_BUCKET_WORDS = 4 * _ENTRIES
_MEAN_ENTRIES = 12  # Any more, and the table doubles.
_SPLIT_PIECE = 256  # Buckets.
_IN_LATER_BUCKET = -2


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
    """

    def __init__(self, file: Records, memory_bytes: int) -> None:
        self._buckets = CachedRecords(file, _BUCKET_WORDS, memory_bytes)
        self._bits = _bits_for(0)
        self._end = 0  # All buckets from here on are empty.
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def find(self, keys: Array) -> Array:
        """Each key's place, or MISSING."""
        places = np.empty(len(keys), np.int64)
        pending, numbers = np.arange(len(keys)), _homes(keys, self._bits)
        while len(pending):
            places[pending] = found = _search(self._read(numbers), keys[pending])
            further = np.flatnonzero(found == _IN_LATER_BUCKET)
            pending, numbers = pending[further], numbers[further] + 1
        return places

    def add(self, keys: Array) -> Array:
        """Gives the next places to distinct keys that had none, and returns them."""
        places = np.arange(self._count, self._count + len(keys))
        while self._bits < _bits_for(self._count + len(keys)):
            self._double()
        self._insert(keys, places)
        self._count += len(keys)
        return places

    def _read(self, numbers: Array) -> Array:
        buckets = np.empty((len(numbers), 2 * _ENTRIES), np.int64)
        self._buckets.read(numbers, buckets)
        return buckets

    def _insert(self, keys: Array, places: Array) -> None:
        numbers = _homes(keys, self._bits)
        while len(keys):
            distinct, inverse = np.unique(numbers, return_inverse=True)
            buckets = self._read(distinct)
            left = np.flatnonzero(_append(buckets, inverse, keys, places))
            self._buckets.write(distinct, buckets)
            self._end = max(self._end, int(distinct[-1]) + 1)
            keys, places, numbers = keys[left], places[left], numbers[left] + 1

    def _double(self) -> None:
        """In place and from the back: bucket b becomes 2b and 2b + 1, which were read before."""
        self._bits += 1
        waiting = np.empty((0, 2), np.int64)  # Entries that overflowed from an earlier piece.
        for stop in range(self._end, 0, -_SPLIT_PIECE):
            start = max(0, stop - _SPLIT_PIECE)
            entries = self._read(np.arange(start, stop)).reshape(-1, 2)
            entries = np.concatenate([waiting, entries.compress(entries[:, 0] != 0, axis=0)])
            empty = np.zeros((2 * (stop - start), _BUCKET_WORDS), np.int32)
            self._buckets.write(np.arange(2 * start, 2 * stop), empty)
            keys = entries[:, 0] - 1
            ready = _homes(keys, self._bits) >= 2 * start
            self._insert(keys[ready], entries[:, 1][ready])
            waiting = entries.compress(~ready, axis=0)


@kernel
def _homes(keys: Array, bits: int) -> Array:
    homes = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        homes[i] = mix(keys[i]) >> np.uint64(64 - bits)
    return homes


@kernel
def _search(buckets: Array, keys: Array) -> Array:
    places = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        place = _IN_LATER_BUCKET if buckets[i, 2 * _ENTRIES - 2] else MISSING
        for at in range(0, 2 * _ENTRIES, 2):
            if buckets[i, at] == keys[i] + 1:
                place = buckets[i, at + 1]
        places[i] = place
    return places


@kernel
def _append(buckets: Array, chosen: Array, keys: Array, places: Array) -> Array:
    """Returns for each key whether its bucket was full."""
    full = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        bucket, used = buckets[chosen[i]], 0
        for at in range(0, 2 * _ENTRIES, 2):
            used += bucket[at] != 0
        full[i] = used == _ENTRIES
        if used < _ENTRIES:
            bucket[2 * used], bucket[2 * used + 1] = keys[i] + 1, places[i]
    return full
