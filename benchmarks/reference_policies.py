"""Textbook eviction policies, which share no code with hpcrec's cache.

Each gives a row a priority whenever it is used, and the lowest are evicted. Ties go to the row
that was used longest ago. Keys are dense numbers, and history takes as much memory as it likes.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hpcrec.arrays import Array

_PINNED = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Trace:
    counts: Array  # Of every key, in rows other than the steps'.
    steps: list[Array]  # Each step's distinct keys.

    @cached_property
    def by_count(self) -> Array:
        """The counted keys, the most frequent first."""
        # Shuffled, since a key's number may give away its true popularity.
        seen = np.random.default_rng(0).permutation(np.flatnonzero(self.counts))
        return seen[np.argsort(-self.counts[seen], kind="stable")]


# Takes the counts and each step's keys, and yields their priorities. The first is the warm start.
Priorities = Callable[[Array, list[Array]], Iterator[Array]]


def lru(counts: Array, steps: list[Array]) -> Iterator[Array]:
    return (np.zeros(len(keys), np.int64) for keys in steps)


def lfu(counts: Array, steps: list[Array]) -> Iterator[Array]:
    """Perfect LFU: it starts from the dataset's counts, and keeps counting evicted rows."""
    uses = counts.copy()
    yield uses[steps[0]]
    for keys in steps[1:]:
        uses[keys] = raised = uses[keys] + 1
        yield raised


def static(counts: Array, steps: list[Array]) -> Iterator[Array]:
    return (counts[keys] for keys in steps)


def belady(counts: Array, steps: list[Array]) -> Iterator[Array]:
    """The optimum: it evicts the row whose next use is farthest away."""
    urgency = np.zeros(len(counts), np.int32)
    backwards = []
    for steps_left, keys in enumerate(reversed(steps), 1):
        backwards.append(urgency[keys])
        urgency[keys] = steps_left
    return reversed(backwards)


REFERENCES: dict[str, Priorities] = {"LRU": lru, "LFU": lfu, "Static": static, "Belady": belady}


def reference_misses(policy: Priorities, trace: Trace, slots: int, warm_rows: int) -> list[int]:
    """Each step's misses. All of a step's keys are in slots during it, so they must fit."""
    steps = [trace.by_count[:warm_rows][::-1], *trace.steps]
    slot_of = np.full(len(trace.counts) + 1, -1, np.int32)
    key_in = np.full(slots, len(trace.counts))  # Empty slots hold a key that no step uses.
    order = np.arange(-slots, 0)  # The priority, and below it the time of the last use.
    clock, misses = 0, []
    for keys, priorities in zip(steps, policy(trace.counts, steps), strict=True):
        if len(keys) > slots:
            raise ValueError(f"A step of {len(keys)} keys does not fit in {slots} slots.")
        places = slot_of[keys]
        missed = np.flatnonzero(places < 0)
        if len(missed):
            order[places[places >= 0]] = _PINNED
            victims = np.flatnonzero(order <= np.partition(order, len(missed) - 1)[len(missed) - 1])
            slot_of[key_in[victims]] = -1
            key_in[victims] = keys[missed]
            slot_of[keys[missed]] = places[missed] = victims
        order[places] = (priorities.astype(np.int64) << 32) + clock + np.arange(len(keys))
        clock += len(keys)
        misses.append(len(missed))
    return misses[1:]
