"""Which slot to give up next: the least frequent, and among equals the longest unused."""

from typing import Protocol

import numpy as np

from hpcrec.arrays import Array
from hpcrec.jit import kernel
from hpcrec.keymap import KeyMap

LEVELS = 256
_BEFORE, _AFTER = 0, 1


class Policy(Protocol):
    """Puts each cached row's frequency on a scale of 0 to LEVELS - 1."""

    def learn(self, keys: Array, counts: Array) -> Array:
        """Takes the dataset's most frequent keys, and returns their levels."""

    def on_load(self, keys: Array) -> Array: ...

    def on_hit(self, levels: Array) -> Array: ...

    def should_age(self, evictions: int) -> bool:
        """Told of each step's evictions. True asks for all levels to be halved."""


class DatasetPolicy:
    """Fixed levels: the logarithm of each key's count in the dataset."""

    def __init__(self) -> None:
        self._levels = KeyMap()

    def learn(self, keys: Array, counts: Array) -> Array:
        levels: Array = np.minimum(8 * np.log2(1 + counts), LEVELS - 1).astype(np.int64)
        self._levels.add(keys, levels)
        return levels

    def on_load(self, keys: Array) -> Array:
        return np.maximum(self._levels.find(keys), 0)

    def on_hit(self, levels: Array) -> Array:
        return levels

    def should_age(self, evictions: int) -> bool:
        return False


class LfuPolicy:
    """Counts the steps that used a row, and halves the counts as the cache turns over."""

    _TURNOVERS_PER_HALVING = 4

    def __init__(self, capacity: int) -> None:
        self._period = self._TURNOVERS_PER_HALVING * capacity
        self._evictions = 0

    def learn(self, keys: Array, counts: Array) -> Array:
        # The rarest known key starts just above a key that has been seen once.
        rarest = counts.min() if len(counts) else 1
        return np.minimum(2 * counts // rarest, LEVELS - 1)

    def on_load(self, keys: Array) -> Array:
        return np.ones(len(keys), np.int64)

    def on_hit(self, levels: Array) -> Array:
        return np.minimum(levels, LEVELS - 2) + 1

    def should_age(self, evictions: int) -> bool:
        self._evictions += evictions
        due = self._evictions > self._period
        if due:
            self._evictions = 0
        return due


class EvictionQueue:
    """The evictable slots, in one circular list per level, so no step scans the cache.

    Node `level` is that list's head, and node `LEVELS + slot` is a slot.
    """

    def __init__(self, slots: int) -> None:
        self._links = np.zeros((LEVELS + slots, 2), np.int32)
        self._links[:LEVELS] = np.arange(LEVELS)[:, None]

    def grow(self, extra_slots: int) -> None:
        self._links = np.pad(self._links, ((0, extra_slots), (0, 0)))

    def push(self, slots: Array, levels: Array) -> None:
        _push(self._links, slots, levels)

    def remove(self, slots: Array) -> None:
        _remove(self._links, slots)

    def pop(self, count: int) -> Array:
        """There must be at least `count` slots in the queue."""
        return _pop(self._links, count)


@kernel
def _push(links: Array, slots: Array, levels: Array) -> None:
    for i in range(len(slots)):
        node, head = LEVELS + slots[i], levels[i]
        last = links[head, _BEFORE]
        links[node, _BEFORE], links[node, _AFTER] = last, head
        links[last, _AFTER] = links[head, _BEFORE] = node


@kernel
def _remove(links: Array, slots: Array) -> None:
    for slot in slots:
        before, after = links[LEVELS + slot, _BEFORE], links[LEVELS + slot, _AFTER]
        links[before, _AFTER], links[after, _BEFORE] = after, before


@kernel
def _pop(links: Array, count: int) -> Array:
    slots = np.empty(count, np.int64)
    head = 0
    for i in range(count):
        while links[head, _AFTER] == head:
            head += 1
        node = links[head, _AFTER]
        after = links[node, _AFTER]
        links[head, _AFTER], links[after, _BEFORE] = after, head
        slots[i] = node - LEVELS
    return slots
