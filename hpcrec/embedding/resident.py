"""The bookkeeping of --no-cache: each row takes a slot on first use, and then stays."""

import math

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.planner import Plan
from hpcrec.keymap import KeyMap

_NONE = np.empty(0, np.int64)


class ResidentPlanner:
    peak_needed = 0
    evictions = 0

    def __init__(self, share: int) -> None:
        self.capacity = share
        # The hash gives a rank ten deviations over its even share less than once in 10^20 runs.
        self.allocated = share + 10 * math.isqrt(share) + 100
        self._slot_of = KeyMap()

    @property
    def peak_rows(self) -> int:
        return len(self._slot_of)

    def warm_up(self, keys: Array, counts: Array, rows: int) -> tuple[Array, Array]:
        return _NONE, _NONE

    def plan(self, keys: Array, may_borrow: bool) -> Plan:
        slots, new = self._slot_of.number(keys)
        return Plan(slots, _NONE, _NONE, keys[new], slots[new])

    def release(self, slots: Array, changed: bool) -> None:
        """Rows stay."""
