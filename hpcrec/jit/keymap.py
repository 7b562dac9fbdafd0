"""A hash map between non-negative integers, worked on an array at a time."""

import numpy as np

from hpcrec.arrays import Array, zeroed_mapping
from hpcrec.jit import kernel
from hpcrec.jit.hashing import mix
from hpcrec.jit.prefetch import AHEAD, prefetch

MISSING = -1
_MAX_LOAD = 0.6


class KeyMap:
    """Linear probing. An entry is (key + 1, value), so that zeroed memory is an empty map."""

    def __init__(self) -> None:
        self._entries = _empty_entries(16)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def find(self, keys: Array) -> Array:
        """Each key's value, or MISSING."""
        return _find(self._entries, keys)

    def add(self, keys: Array, values: Array) -> None:
        """The keys must be distinct and not yet in the map."""
        self._count += len(keys)
        self._reserve(self._count)
        _add(self._entries, keys, values.astype(np.int64, copy=False))

    def number(self, keys: Array) -> tuple[Array, Array]:
        """Each key's value, where unknown keys get len(self), len(self) + 1 and so on.

        Also returns where in `keys` those first stand. Keys may repeat.
        """
        self._reserve(self._count + len(keys))
        values, new = _number(self._entries, keys, self._count)
        self._count += len(new)
        return values, new

    def _reserve(self, count: int) -> None:
        if count > _MAX_LOAD * len(self._entries):
            size = 1 << int(count / _MAX_LOAD).bit_length()
            old, self._entries = self._entries, _empty_entries(size)
            _rehash(old, self._entries)


def _empty_entries(size: int) -> Array:
    """Mapped, since training tells malloc to keep freed memory, and outgrown entries would stay."""
    return np.frombuffer(zeroed_mapping(16 * size), np.int64).reshape(size, 2)


@kernel
def _home(stored: int, mask: int) -> int:
    return np.int64(mix(stored) >> np.uint64(24)) & mask  # type: ignore[return-value]


@kernel
def _look_ahead(entries: Array, keys: Array, i: int) -> None:
    home = _home(keys[min(i + AHEAD, len(keys) - 1)] + 1, len(entries) - 1)
    prefetch(entries, home)


@kernel
def _probe(entries: Array, stored: int) -> int:
    """Where the key is, or else the empty entry where it would go."""
    mask = len(entries) - 1
    place = _home(stored, mask)
    while entries[place, 0] != stored and entries[place, 0] != 0:
        place = (place + 1) & mask
    return place


@kernel
def _find(entries: Array, keys: Array) -> Array:
    values = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        _look_ahead(entries, keys, i)
        place = _probe(entries, keys[i] + 1)
        values[i] = entries[place, 1] if entries[place, 0] else MISSING
    return values


@kernel
def _add(entries: Array, keys: Array, values: Array) -> None:
    for i in range(len(keys)):
        _look_ahead(entries, keys, i)
        place = _probe(entries, keys[i] + 1)
        entries[place, 0], entries[place, 1] = keys[i] + 1, values[i]


@kernel
def _number(entries: Array, keys: Array, first_free: int) -> tuple[Array, Array]:
    values = np.empty(len(keys), np.int64)
    new = np.empty(len(keys), np.int64)
    added = 0
    for i in range(len(keys)):
        _look_ahead(entries, keys, i)
        place = _probe(entries, keys[i] + 1)
        if entries[place, 0] == 0:
            entries[place, 0], entries[place, 1] = keys[i] + 1, first_free + added
            new[added] = i
            added += 1
        values[i] = entries[place, 1]
    return values, new[:added]


@kernel
def _rehash(old: Array, entries: Array) -> None:
    for i in range(len(old)):
        if old[i, 0]:
            place = _probe(entries, old[i, 0])
            entries[place, 0], entries[place, 1] = old[i, 0], old[i, 1]
