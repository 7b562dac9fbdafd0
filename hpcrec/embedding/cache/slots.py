"""Each slot's key, score and pins, found by key and given up in order of score."""

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.cache.eviction import Scoring
from hpcrec.jit import kernel
from hpcrec.jit.hashing import mix
from hpcrec.jit.prefetch import AHEAD, aligned_zeros, prefetch

_SLOT = np.dtype(
    [
        ("key", np.int64),
        ("score", np.float32),
        ("pins", np.int32),
        ("next_in_chain", np.int32),
        ("next_in_queue", np.int32),
        ("later_in_queue", np.int32),  # A hint for prefetching, which may be out of date.
        ("queued", np.bool_),
        ("used", np.bool_),  # Since it was queued.
        ("changed", np.bool_),
    ],
    align=True,
)
_CHAINS_PER_SLOT = 4
_LEVEL_SHIFT = 19  # A level is the top of a score's bits: 16 to each doubling.
_LEVELS = 1 << (31 - _LEVEL_SHIFT)
_HINT_DISTANCE = 12
# A queue's columns. The slots that joined it last follow them, in a ring.
_FIRST, _LAST, _TURN, _RING = range(4)
_NONE = -1


class Slots:
    """Hash chains and eviction queues both run through the records, so a hit touches only its own.

    There is one queue per level of score. A use only raises a score, so the slot can stay in its
    queue, and moves when it reaches the front.
    """

    def __init__(self, count: int) -> None:
        self._records = aligned_zeros(count, _SLOT)
        self._chains = np.full(_CHAINS_PER_SLOT * max(count, 1), _NONE, np.int32)
        self._queues = np.zeros((_LEVELS, _RING + _HINT_DISTANCE), np.int32)
        self._queues[:, _FIRST] = _NONE

    def __len__(self) -> int:
        return len(self._records)

    def grow(self, extra: int) -> None:
        old, self._records = self._records, aligned_zeros(len(self) + extra, _SLOT)
        self._records[: len(old)] = old
        filled = np.flatnonzero(old["queued"] | (old["pins"] > 0))
        self._chains = np.full(_CHAINS_PER_SLOT * len(self), _NONE, np.int32)
        _link(self._records, self._chains, filled, old["key"][filled])

    def find(self, keys: Array) -> tuple[Array, Array, int]:
        """Each key's slot or -1, the keys that have none, and how many of the slots have no pin."""
        return _find(self._records, self._chains, keys)

    def pin(self, slots: Array, scoring: Scoring) -> None:
        """Scores a use of each slot and pins it. Skips -1."""
        if scoring.rescale != 1:
            self._records["score"] *= scoring.rescale
            self._queues[:, _FIRST] = _NONE
            _enqueue(self._records, self._queues, np.flatnonzero(self._records["queued"]))
        _pin(self._records, slots, scoring.gain, scoring.ceiling)

    def fill(self, slots: Array, keys: Array, scores: Array, scoring: Scoring) -> None:
        """Puts keys into empty slots with a first use, and leaves those pinned."""
        _fill(self._records, self._chains, slots, keys, scores, scoring.gain, scoring.ceiling)

    def unpin(self, slots: Array, changed: bool) -> int:
        """Returns how many lost their last pin."""
        return _unpin(self._records, self._queues, slots, changed)

    def changed_keys(self) -> Array:
        """Each slot's key if it holds a changed row, and else -1."""
        return _changed_keys(self._records)

    def evict(self, count: int) -> tuple[Array, Array, Array, Array, Array]:
        """Empties unpinned slots, of which there must be `count`.

        Returns them with their keys and scores, and then the keys and slots of the changed rows.
        """
        return _evict(self._records, self._chains, self._queues, count)


@kernel
def _chains_of(chains: Array, keys: Array) -> Array:
    homes = np.empty(len(keys), np.uint32)
    for i in range(len(keys)):
        homes[i] = (mix(keys[i]) >> np.uint64(32)) * np.uint64(len(chains)) >> np.uint64(32)
    return homes


@kernel
def _find(records: Array, chains: Array, keys: Array) -> tuple[Array, Array, int]:
    """Goes down all chains a link at a time, since hits and misses would defeat any branch."""
    homes = _chains_of(chains, keys)
    slots = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        prefetch(chains, homes[min(i + 2 * AHEAD, len(keys) - 1)])
        slots[i] = chains[homes[i]]
    searching, idle = _where(slots >= 0), 0
    while len(searching):
        goes_on = np.empty(len(searching), np.bool_)
        for turn in range(len(searching)):
            prefetch(records, slots[searching[min(turn + AHEAD, len(searching) - 1)]])
            i = searching[turn]
            record = records[slots[i]]
            other = record["key"] != keys[i]
            idle += (record["pins"] == 0) > other
            slots[i] += other * (record["next_in_chain"] - slots[i])
            goes_on[turn] = other & (record["next_in_chain"] != _NONE)
        searching = searching[_where(goes_on)]
    return slots, keys[_where(slots < 0)], idle


@kernel
def _where(mask: Array) -> Array:
    """`np.flatnonzero` without a branch."""
    places, count = np.empty(len(mask), np.uint32), np.uint64(0)
    for i in range(len(mask)):
        places[count] = i
        count += np.uint64(mask[i])
    return places[:count]


@kernel
def _changed_keys(records: Array) -> Array:
    keys = np.empty(len(records), np.int64)
    for slot in range(len(records)):
        record = records[slot]
        is_held = record["queued"] | (record["pins"] > 0)
        keys[slot] = record["key"] if record["changed"] & is_held else _NONE
    return keys


@kernel
def _link(records: Array, chains: Array, slots: Array, keys: Array) -> None:
    homes = _chains_of(chains, keys)
    for i in range(len(slots)):
        prefetch(chains, homes[min(i + AHEAD, len(slots) - 1)])
        records[slots[i]]["next_in_chain"] = chains[homes[i]]
        chains[homes[i]] = slots[i]


@kernel
def _unlink(records: Array, chains: Array, slots: Array, keys: Array) -> None:
    homes = _chains_of(chains, keys)
    for i in range(len(slots)):
        prefetch(chains, homes[min(i + AHEAD, len(slots) - 1)])
        before, after = chains[homes[i]], records[slots[i]]["next_in_chain"]
        if before == slots[i]:
            chains[homes[i]] = after
        else:
            while records[before]["next_in_chain"] != slots[i]:
                before = records[before]["next_in_chain"]
            records[before]["next_in_chain"] = after


@kernel
def _pin(records: Array, slots: Array, gain: float, ceiling: float) -> None:
    hits = _where(slots >= 0)
    for i in range(len(hits)):
        prefetch(records, slots[hits[min(i + AHEAD, len(hits) - 1)]])
        record = records[slots[hits[i]]]
        record["score"] = min(record["score"] + gain, ceiling)
        record["pins"] += 1
        record["used"] = True


@kernel
def _fill(
    records: Array,
    chains: Array,
    slots: Array,
    keys: Array,
    scores: Array,
    gain: float,
    ceiling: float,
) -> None:
    for i in range(len(slots)):
        prefetch(records, slots[min(i + AHEAD, len(slots) - 1)])
        record = records[slots[i]]
        record["key"], record["score"] = keys[i], min(scores[i] + np.float32(gain), ceiling)
        record["pins"], record["changed"] = 1, False
    _link(records, chains, slots, keys)


@kernel
def _unpin(records: Array, queues: Array, slots: Array, changed: bool) -> int:
    unqueued, idle = np.empty(len(slots), np.bool_), 0
    for i in range(len(slots)):
        prefetch(records, slots[min(i + AHEAD, len(slots) - 1)])
        record = records[slots[i]]
        pins = record["pins"] - 1
        record["pins"] = pins
        record["changed"] |= changed
        idle += pins == 0
        unqueued[i] = (pins == 0) > record["queued"]
    _enqueue(records, queues, slots[_where(unqueued)])
    return idle


@kernel
def _enqueue(records: Array, queues: Array, slots: Array) -> None:
    for i in range(len(slots)):
        prefetch(records, slots[min(i + AHEAD, len(slots) - 1)])
        record = records[slots[i]]
        record["next_in_queue"], record["queued"], record["used"] = _NONE, True, False
        level = np.float32(record["score"]).view(np.int32) >> _LEVEL_SHIFT
        if queues[level, _FIRST] == _NONE:
            queues[level, _FIRST] = slots[i]
        else:
            records[queues[level, _LAST]]["next_in_queue"] = slots[i]
        turn = queues[level, _TURN]
        records[queues[level, _RING + turn]]["later_in_queue"] = slots[i]
        queues[level, _LAST] = queues[level, _RING + turn] = slots[i]
        queues[level, _TURN] = turn + 1 if turn + 1 < _HINT_DISTANCE else 0


@kernel
def _evict(
    records: Array, chains: Array, queues: Array, count: int
) -> tuple[Array, Array, Array, Array, Array]:
    slots, keys, scores, changed = _dequeue(records, queues, count)
    _unlink(records, chains, slots, keys)
    written = _where(changed)
    return slots, keys, scores, keys[written], slots[written]


@kernel
def _dequeue(records: Array, queues: Array, count: int) -> tuple[Array, Array, Array, Array]:
    slots, keys = np.empty(count, np.int64), np.empty(count, np.int64)
    scores, changed = np.empty(count, np.float32), np.empty(count, np.bool_)
    moving = np.empty(count, np.int64)
    found = moved = level = 0
    while found < count:
        slot = queues[level, _FIRST]
        if moved and (slot == _NONE or moved == count):
            _enqueue(records, queues, moving[:moved])
            moved = 0
        elif slot == _NONE:
            level += 1
        else:
            record = records[slot]
            prefetch(records, record["later_in_queue"])
            queues[level, _FIRST], record["queued"] = record["next_in_queue"], False
            if record["pins"]:
                continue  # Its last release queues it again.
            if record["used"]:
                moving[moved] = slot
                moved += 1
            else:
                slots[found], keys[found] = slot, record["key"]
                scores[found], changed[found] = record["score"], record["changed"]
                found += 1
    _enqueue(records, queues, moving[:moved])
    return slots, keys, scores, changed
