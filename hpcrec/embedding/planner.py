"""The cache's bookkeeping on the host: which key is in which slot, and what has to move."""

from dataclasses import dataclass

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.eviction import EvictionQueue, Policy
from hpcrec.keymap import MISSING, KeyMap


@dataclass(frozen=True)
class Plan:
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
        self._slot_of = KeyMap()
        self._queue = EvictionQueue(capacity)
        self._keys = np.zeros(capacity, np.int64)
        self._levels = np.zeros(capacity, np.uint8)
        self._pins = np.zeros(capacity, np.int32)
        self._changed = np.zeros(capacity, np.bool_)
        self._pinned = 0
        self._never_used = 0  # The first slot that has not yet held a row.
        self._spare = np.empty(0, np.int64)  # Emptied when borrowed rows were given back.

    @property
    def allocated(self) -> int:
        return len(self._keys)

    def warm_up(self, keys: Array, counts: Array, rows: int) -> tuple[Array, Array]:
        """Takes keys by falling count, and places the first `rows`. Returns keys and slots."""
        levels = self._policy.learn(keys, counts)[:rows]
        slots = self._place(keys[:rows], levels)
        self._queue.push(slots[::-1].copy(), self._levels[slots[::-1]])
        return keys[:rows], slots

    def plan(self, keys: Array, may_borrow: bool) -> Plan | None:
        """Pins a slot for each distinct key. None if they do not fit beside the pinned rows."""
        slots = self._slot_of.find(keys)
        missed = slots == MISSING
        hits, load_keys = slots[~missed], keys[missed]
        idle_hits = hits[self._pins[hits] == 0]
        pinned = self._pinned + len(idle_hits) + len(load_keys)
        if pinned > self.capacity and not may_borrow:
            return None
        self.peak_needed = max(self.peak_needed, pinned if may_borrow else len(keys))

        self._queue.remove(idle_hits)
        self._levels[hits] = self._policy.on_hit(self._levels[hits])
        self._pins[hits] += 1
        excess = len(self._slot_of) + len(load_keys) - max(self.capacity, pinned)
        written = self._evict(max(excess, 0))
        write_keys = self._keys[written]
        slots[missed] = load_slots = self._place(load_keys, self._policy.on_load(load_keys))
        self._pins[load_slots] = 1
        self._pinned = pinned
        return Plan(slots, write_keys, written, load_keys, load_slots)

    def release(self, slots: Array, changed: bool) -> None:
        if changed:
            self._changed[slots] = True
        self._pins[slots] -= 1
        idle = slots[self._pins[slots] == 0]
        self._queue.push(idle, self._levels[idle])
        self._pinned -= len(idle)

    def _evict(self, count: int) -> Array:
        """Empties `count` slots, and returns those whose rows must be written back."""
        victims = self._queue.pop(count)
        self._slot_of.remove(self._keys[victims])
        self._spare = np.concatenate([victims, self._spare])
        self.evictions += count
        if self._policy.should_age(count):
            self._age()
        return victims[self._changed[victims]]

    def _age(self) -> None:
        pinned = np.count_nonzero(self._pins)
        idle = self._queue.pop(len(self._slot_of) - int(pinned))
        self._levels >>= 1
        self._queue.push(idle, self._levels[idle])

    def _place(self, keys: Array, levels: Array) -> Array:
        reused, self._spare = self._spare[: len(keys)], self._spare[len(keys) :]
        end = self._never_used + len(keys) - len(reused)
        slots = np.concatenate([reused, np.arange(self._never_used, end)])
        self._never_used = end
        if end > self.allocated:
            self._grow(end + end // 8 - self.allocated)
        self._slot_of.add(keys, slots)
        self._keys[slots], self._levels[slots], self._changed[slots] = keys, levels, False
        self.peak_rows = max(self.peak_rows, len(self._slot_of))
        return slots

    def _grow(self, extra: int) -> None:
        self._queue.grow(extra)
        self._keys = np.pad(self._keys, (0, extra))
        self._levels = np.pad(self._levels, (0, extra))
        self._pins = np.pad(self._pins, (0, extra))
        self._changed = np.pad(self._changed, (0, extra))
