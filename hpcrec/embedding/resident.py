"""The bookkeeping of --no-cache: each row takes a slot on first use, and then stays."""

import math

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.planner import Plan
from hpcrec.embedding.stores.growing import GrowingArray
from hpcrec.embedding.stores.memory_index import MemoryIndex
from hpcrec.embedding.stores.team import Team

_NONE = np.empty(0, np.int64)


class ResidentPlanner:
    peak_needed = 0
    evictions = 0

    def __init__(self, share: int) -> None:
        self.capacity = share
        # The hash gives a rank ten deviations over its even share less than once in 10^20 runs.
        self.allocated = share + 10 * math.isqrt(share) + 100
        self._slots = MemoryIndex(Team(1))
        self._changed = GrowingArray(np.bool_)

    @property
    def peak_rows(self) -> int:
        return len(self._slots)

    def warm_up(self, keys: Array, counts: Array, rows: int) -> tuple[Array, Array]:
        return _NONE, _NONE

    def plan(self, keys: Array, may_borrow: bool) -> Plan:
        first_new, slots = self.peak_rows, self._slots.place(keys)
        self._changed.reserve(self.peak_rows)
        new_keys = self._slots.keys_at(slice(first_new, None))
        return Plan(slots, _NONE, _NONE, new_keys, np.arange(first_new, self.peak_rows))

    def release(self, slots: Array, changed: bool) -> None:
        if changed:
            self._changed.array[slots] = True

    def find(self, keys: Array) -> Array:
        slots, (held, places) = np.full(len(keys), -1), self._slots.find(keys)
        slots[held] = places
        return slots

    def changed_in(self, span: slice) -> tuple[Array, Array]:
        changed = np.flatnonzero(self._changed.array[span])
        return self._slots.keys_at(span)[changed], span.start + changed

    def holds_changed(self, keys: Array) -> Array:
        return self._slots.find(keys)[0]
