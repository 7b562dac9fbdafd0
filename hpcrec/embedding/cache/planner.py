"""The cache's bookkeeping on the host: which key is in which slot, and what has to move."""

from dataclasses import dataclass

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.cache.eviction import FIXED_SCORES, Policy
from hpcrec.embedding.cache.slots import Slots
from hpcrec.jit import kernel


@dataclass(frozen=True)
class CachePlan:
    """The write-backs come first, since the loads reuse their slots."""

    slots: Array
    write_keys: Array
    write_slots: Array
    load_keys: Array
    load_slots: Array


class SlotPlanner:
    """A planned batch pins its rows until it is released, and pinned rows are never evicted.

    So a victim's last update is always done, and no write-back can race with one.
    """

    def __init__(self, capacity: int, policy: Policy) -> None:
        self.capacity = capacity
        self.peak_rows = 0
        self.peak_needed = 0  # The least capacity that would never have borrowed.
        self.evictions = 0
        self._policy = policy
        self._slots = Slots(capacity)
        self._rows = 0
        self._pinned = 0
        self._never_used = 0  # The first slot that has not yet held a row.
        self._spare = np.empty(0, np.int64)  # Emptied when borrowed rows were given back.

    @property
    def allocated(self) -> int:
        return len(self._slots)

    def warm_up(self, keys: Array, counts: Array, rows: int) -> tuple[Array, Array]:
        """Takes keys by falling count, and places the first `rows`. Returns keys and slots."""
        self._policy.learn(keys, counts)
        slots = self._empty_slots(len(keys := keys[:rows]))
        self._slots.fill(slots, keys, self._policy.on_load(keys), FIXED_SCORES)
        self._slots.unpin(slots[::-1].copy(), changed=False)
        return keys, slots

    def plan(self, keys: Array, may_borrow: bool) -> CachePlan | None:
        """Pins a slot for each distinct key. None if they do not fit beside the pinned rows."""
        slots, load_keys, idle_hits = self._slots.find(keys)
        pinned = self._pinned + idle_hits + len(load_keys)
        if pinned > self.capacity and not may_borrow:
            return None
        self.peak_needed = max(self.peak_needed, pinned if may_borrow else len(keys))
        self._pinned = pinned

        scoring = self._policy.on_step(keys, len(load_keys))
        self._slots.pin(slots, scoring)
        scores = self._policy.on_load(load_keys)
        excess = self._rows + len(load_keys) - max(self.capacity, pinned)
        write_keys, write_slots = self._evict(max(excess, 0))
        load_slots = self._empty_slots(len(load_keys))
        self._slots.fill(load_slots, load_keys, scores, scoring)
        _fill_gaps(slots, load_slots)
        return CachePlan(slots, write_keys, write_slots, load_keys, load_slots)

    def release(self, slots: Array, changed: bool) -> None:
        self._pinned -= self._slots.unpin(slots, changed)

    def find(self, keys: Array) -> Array:
        """Each key's slot, or -1."""
        return self._slots.find(keys)[0]

    def changed_keys(self) -> Array:
        """A copy of each slot's key if its row is newer than the store's, and else -1."""
        return self._slots.changed_keys()

    def _evict(self, count: int) -> tuple[Array, Array]:
        """Empties `count` slots. Returns the keys and slots of the rows to write back."""
        slots, keys, scores, write_keys, write_slots = self._slots.evict(count)
        self._rows -= count
        self._policy.on_evict(keys, scores)
        self._spare = np.concatenate([slots, self._spare]) if len(self._spare) else slots
        self.evictions += count
        return write_keys, write_slots

    def _empty_slots(self, count: int) -> Array:
        slots, self._spare = self._spare[:count], self._spare[count:]
        if len(slots) < count:
            end = self._never_used + count - len(slots)
            slots, self._never_used = np.concatenate([slots, np.arange(self._never_used, end)]), end
            if end > self.allocated:
                self._slots.grow(end + end // 8 - self.allocated)
        self._rows += count
        self.peak_rows = max(self.peak_rows, self._rows)
        return slots


@kernel
def _fill_gaps(slots: Array, others: Array) -> None:
    """Replaces each -1 with the next of the others, without a branch."""
    taken = 0
    for i in range(len(slots) if len(others) else 0):
        is_gap = slots[i] < 0
        slots[i] += is_gap * (others[np.uint64(min(taken, len(others) - 1))] + 1)
        taken += is_gap
