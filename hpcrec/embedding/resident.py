"""The bookkeeping of --no-cache: each row takes a slot on first use, and then stays."""

import math

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.planner import Plan
from hpcrec.embedding.stores.growing import GrowingArray
from hpcrec.keymap import MISSING, KeyMap

_NONE = np.empty(0, np.int64)


class ResidentPlanner:
    peak_needed = 0
    evictions = 0

    def __init__(self, share: int) -> None:
        self.capacity = share
        # The hash gives a rank ten deviations over its even share less than once in 10^20 runs.
        self.allocated = share + 10 * math.isqrt(share) + 100
        self._slot_of = KeyMap()
        self._keys, self._changed = GrowingArray(np.int64), GrowingArray(np.bool_)

    @property
    def peak_rows(self) -> int:
        return len(self._slot_of)

    def warm_up(self, keys: Array, counts: Array, rows: int) -> tuple[Array, Array]:
        return _NONE, _NONE

    def plan(self, keys: Array, may_borrow: bool) -> Plan:
        slots, new = self._slot_of.number(keys)
        self._keys.reserve(self.peak_rows)
        self._changed.reserve(self.peak_rows)
        self._keys.array[slots[new]] = keys[new]
        return Plan(slots, _NONE, _NONE, keys[new], slots[new])

    def release(self, slots: Array, changed: bool) -> None:
        if changed:
            self._changed.array[slots] = True

    def find(self, keys: Array) -> Array:
        return self._slot_of.find(keys)

    def changed_in(self, slots: Array) -> tuple[Array, Array]:
        slots = slots[slots < self.peak_rows]
        slots = slots[self._changed.array[slots]]
        return self._keys.array[slots], slots

    def holds_changed(self, keys: Array) -> Array:
        return self.find(keys) != MISSING
