"""The bookkeeping of --no-cache: each row takes a slot on first use, and then stays."""

import math

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.cache.planner import CachePlan
from hpcrec.embedding.keys import ID_BITS
from hpcrec.embedding.stores.growing import GrowingArray
from hpcrec.embedding.stores.memory_index import MemoryIndex
from hpcrec.embedding.stores.team import Team
from hpcrec.jit import kernel
from hpcrec.jit.prefetch import AHEAD, prefetch
from hpcrec.schema import MAX_TABLE_SIZE

_NONE = np.empty(0, np.int64)
_MOST_ROWS_PER_OWN = 8  # Past this, a direct index would take twice the memory of a hashed one.


class ResidentPlanner:
    """Plans as `SlotPlanner` does, but never evicts."""

    peak_needed = 0
    evictions = 0

    def __init__(self, share: int, table_rows: Array) -> None:
        """The rank's `share` is of tables with so many rows each. Other tables have 0."""
        self.capacity = share
        # The hash gives a rank ten deviations over its even share less than once in 10^20 runs.
        self.allocated = share + 10 * math.isqrt(share) + 100
        direct = table_rows.sum() <= _MOST_ROWS_PER_OWN * share and self.allocated < 1 << 31
        self._slots = _DirectIndex(table_rows) if direct else MemoryIndex(Team(1))
        self._changed = GrowingArray(np.bool_)

    @property
    def peak_rows(self) -> int:
        return len(self._slots)

    def warm_up(self, keys: Array, counts: Array, rows: int) -> tuple[Array, Array]:
        return _NONE, _NONE

    def plan(self, keys: Array, may_borrow: bool) -> CachePlan:
        first_new, slots = self.peak_rows, self._slots.place(keys)
        self._changed.reserve(self.peak_rows)
        new_keys = self._slots.keys_at(slice(first_new, None))
        return CachePlan(slots, _NONE, _NONE, new_keys, np.arange(first_new, self.peak_rows))

    def release(self, slots: Array, changed: bool) -> None:
        if changed:
            _mark(self._changed.array, slots)

    def find(self, keys: Array) -> Array:
        slots, (held, places) = np.full(len(keys), -1), self._slots.find(keys)
        slots[held] = places
        return slots

    def changed_keys(self) -> Array:
        keys = self._slots.keys_at(slice(None))
        keys[~self._changed.array[: len(keys)]] = -1
        return keys


class _DirectIndex:
    """A `MemoryIndex` with an entry for every row of all ranks, which needs no search."""

    def __init__(self, table_rows: Array) -> None:
        self._starts = np.cumsum(table_rows) - table_rows
        self._entries, self._keys = GrowingArray(np.int32), GrowingArray(np.int64)  # Place + 1.
        self._entries.reserve(int(table_rows.sum()))
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def keys_at(self, places: slice) -> Array:
        return self._keys.array[: self._count][places].copy()

    def find(self, keys: Array) -> tuple[Array, Array]:
        places = self._entries.array[_entries_of(keys, self._starts)] - 1
        return places >= 0, places[places >= 0]

    def place(self, keys: Array) -> Array:
        self._keys.reserve(self._count + len(keys))
        arrays = self._entries.array, self._starts, self._keys.array
        places, self._count = _place(*arrays, keys, self._count)
        return places


@kernel
def _entries_of(keys: Array, starts: Array) -> Array:
    entries = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        entries[i] = starts[np.uint64(keys[i] >> ID_BITS)] + (keys[i] & (MAX_TABLE_SIZE - 1))
    return entries


@kernel
def _place(
    entries: Array, starts: Array, known: Array, keys: Array, count: int
) -> tuple[Array, int]:
    """Whether a key is new cannot be predicted, so the loop does not branch on it."""
    places, own = np.empty(len(keys), np.int64), _entries_of(keys, starts)
    for i in range(len(keys)):
        prefetch(entries, own[min(i + AHEAD, len(keys) - 1)])
        entry = entries[np.uint64(own[i])]
        known[np.uint64(count)] = keys[i]
        count += entry == 0
        entries[np.uint64(own[i])] = entry = entry + (entry == 0) * count
        places[i] = entry - 1
    return places, count


@kernel
def _mark(flags: Array, slots: Array) -> None:
    for i in range(len(slots)):
        prefetch(flags, slots[min(i + AHEAD, len(slots) - 1)])
        flags[np.uint64(slots[i])] = True
