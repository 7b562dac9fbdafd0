"""The host store's index, which takes 13 to 19 bytes a key where a KeyMap takes 27 to 80."""

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.stores.growing import GrowingArray
from hpcrec.hashing import mix
from hpcrec.jit import kernel
from hpcrec.keymap import MISSING
from hpcrec.prefetch import AHEAD, prefetch

_MAX_LOAD = 0.75


class MemoryIndex:
    """Gives keys the places 0, 1, 2 and so on.

    The keys lie in order of place. A linear-probing table holds each place + 1 in an entry's low
    bits, and some of the key's hash in the rest, which saves most looks at other keys.
    """

    def __init__(self) -> None:
        self._keys = GrowingArray(np.int64)
        self._count = 0
        self._rebuild(16)

    def __len__(self) -> int:
        return self._count

    def keys_at(self, places: slice) -> Array:
        return self._keys.array[: self._count][places].copy()

    def find(self, keys: Array) -> Array:
        """Each key's place, or MISSING."""
        places = np.empty(len(keys), np.int64)
        _find(self._table, self._keys.array, keys, places)
        return places

    def add(self, keys: Array) -> Array:
        """Returns the places of distinct keys that had none."""
        start, stop = self._count, self._count + len(keys)
        self._keys.reserve(stop)
        self._keys.array[start:stop] = keys
        self._count = stop
        if stop > _MAX_LOAD * len(self._table):
            self._rebuild(1 << int(stop / _MAX_LOAD).bit_length())
        else:
            _enter(self._table, self._keys.array, start, stop)
        return np.arange(start, stop)

    def _rebuild(self, size: int) -> None:
        table = GrowingArray(np.uint32 if size <= 1 << 32 else np.int64, limit=size)
        table.reserve(size)
        self._table: Array = table.array  # Frees the old table before the new one is touched.
        _enter(self._table, self._keys.array, 0, self._count)


@kernel
def _home_and_tag(table: Array, key: int) -> tuple[int, int]:
    # Mixed twice, since all keys of one owner may share the low bits of one mix.
    hashed, mask = np.int64(mix(mix(key)) >> np.uint64(1)), len(table) - 1
    return hashed & mask, hashed & ~mask & 0xFFFFFFFF  # type: ignore[return-value]


@kernel
def _probe(table: Array, at: int, tag: int) -> int:
    """The first entry from `at` on that is empty or has the tag."""
    mask = len(table) - 1
    while table[at & mask] and table[at & mask] & ~mask != tag:
        at += 1
    return at & mask


@kernel
def _look_ahead(table: Array, keys: Array, i: int) -> None:
    home = _home_and_tag(table, keys[min(i + AHEAD, len(keys) - 1)])[0]
    prefetch(table, home)


@kernel
def _find(table: Array, known: Array, keys: Array, places: Array) -> None:
    mask = len(table) - 1
    for i in range(len(keys)):
        _look_ahead(table, keys, i)
        at, tag = _home_and_tag(table, keys[i])
        places[i] = (table[_probe(table, at, tag)] & mask) - 1
    for i in range(len(keys)):  # A loop of its own, so that the cache misses overlap.
        if places[i] != MISSING and known[places[i]] != keys[i]:
            at, tag = _home_and_tag(table, keys[i])
            while places[i] != MISSING and known[places[i]] != keys[i]:
                at = _probe(table, at, tag) + 1
                places[i] = (table[at - 1] & mask) - 1


@kernel
def _enter(table: Array, known: Array, start: int, stop: int) -> None:
    for place in range(start, stop):
        _look_ahead(table, known, place)
        at, tag = _home_and_tag(table, known[place])
        while table[at]:
            at = (at + 1) & (len(table) - 1)
        table[at] = tag | (place + 1)
