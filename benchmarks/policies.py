"""Cache misses of the default eviction policy against LRU, LFU, static frequency and Belady."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.reference_policies import REFERENCES, Trace, reference_misses
from hpcrec.arrays import Array
from hpcrec.data.synth.clicks import KAGGLE_CARDINALITIES, popularity_ranks
from hpcrec.embedding.cache.eviction import KNOWN_KEYS_PER_SLOT, LfuPolicy
from hpcrec.embedding.cache.planner import CachePlan, SlotPlanner

BATCH = 4096
COUNTED_ROWS = 1 << 20
SETTLING_STEPS = 100
MEASURED_STEPS = 400
CACHE_RATIOS = (0.01, 0.001)
WARMUP_RATIO = 0.7
LOOKAHEAD = 4


@dataclass(frozen=True)
class Drift:
    """Every `lifetime` steps, a new id takes over the popularity of each id in `share`."""

    lifetime: int
    abrupt: bool  # All at once, or else each at a time of its own.
    share: float = 1.0


CASES = {
    "Steady popularity": None,
    "Gradual: each id is replaced every 2,000 steps": Drift(2000, abrupt=False),
    "Gradual: each id is replaced every 200 steps": Drift(200, abrupt=False),
    "Abrupt: half of the ids are replaced every 200 steps": Drift(200, abrupt=True, share=0.5),
}


def measure() -> list[dict[str, Any]]:
    """Misses per step, for each case and cache size."""
    steady = zipf_trace(KAGGLE_CARDINALITIES, BATCH, COUNTED_ROWS, SETTLING_STEPS + MEASURED_STEPS)
    results = []
    for case, drift in CASES.items():
        trace = drifted(steady, drift) if drift else steady
        for ratio in CACHE_RATIOS:
            slots = int(ratio * sum(KAGGLE_CARDINALITIES))
            misses = compare(trace, slots, SETTLING_STEPS)
            results.append(
                {"case": case, "stationary": not drift, "slots": slots, "misses": misses}
            )
    return results


def zipf_trace(
    sizes: tuple[int, ...], batch: int, counted_rows: int, steps: int, seed: int = 0
) -> Trace:
    random = np.random.default_rng(seed)
    starts = np.cumsum([0, *sizes[:-1]])

    def draw(rows: int) -> Array:
        ranks = [popularity_ranks(random, size, rows) for size in sizes]
        return (np.stack(ranks) + (starts[:, None] - 1)).astype(np.int32).ravel()

    def distinct(keys: Array) -> Array:
        keys.sort()
        return random.permutation(keys[np.diff(keys, prepend=-1) > 0])

    counted = np.concatenate([draw(batch) for _ in range(counted_rows // batch)])
    batches = [distinct(draw(batch)) for _ in range(steps)]
    # Numbering only the keys that occur keeps the references' arrays small.
    occurs = np.zeros(sum(sizes), np.bool_)
    for keys in (counted, *batches):
        occurs[keys] = True
    numbers = np.cumsum(occurs, dtype=np.int32) - 1
    counts = np.bincount(numbers[counted], minlength=numbers[-1] + 1).astype(np.int32)
    return Trace(counts, [numbers[keys].astype(np.int64) for keys in batches])


def drifted(trace: Trace, drift: Drift, seed: int = 0) -> Trace:
    """The counts describe the ids as they were before the first step."""
    random, total = np.random.default_rng(seed), len(trace.counts)
    names = np.arange(total)
    expiry = random.integers(drift.lifetime if drift.abrupt else 1, drift.lifetime + 1, total)
    expiry[random.random(total) >= drift.share] = len(trace.steps)
    steps = []
    for step, keys in enumerate(trace.steps):
        expired = keys[expiry[keys] <= step]
        expiry[expired] += ((step - expiry[expired]) // drift.lifetime + 1) * drift.lifetime
        names[expired] = np.arange(total, total + len(expired))
        total += len(expired)
        steps.append(names[keys])
    return Trace(np.pad(trace.counts, (0, total - len(trace.counts))), steps)


def compare(trace: Trace, slots: int, settling_steps: int) -> dict[str, float]:
    """Each policy's misses per step, after the first `settling_steps`."""
    warm_rows = int(WARMUP_RATIO * slots)
    misses = {"hpcrec": planner_misses(trace, slots, warm_rows)}
    for name, policy in REFERENCES.items():
        misses[name] = reference_misses(policy, trace, slots, warm_rows)
    return {name: float(np.mean(steps[settling_steps:])) for name, steps in misses.items()}


def planner_misses(trace: Trace, slots: int, warm_rows: int) -> list[int]:
    """Each step's misses, with batches planned ahead as in training."""
    planner = SlotPlanner(slots, LfuPolicy(slots))
    known = trace.by_count[: KNOWN_KEYS_PER_SLOT * slots]
    planner.warm_up(known, trace.counts[known], warm_rows)
    waiting, misses = deque(trace.steps), []
    planned: deque[CachePlan] = deque()
    while waiting or planned:
        while waiting and len(planned) < LOOKAHEAD:
            plan = planner.plan(waiting[0], may_borrow=not planned)
            if plan is None:
                break
            planned.append(plan)
            waiting.popleft()
        current = planned.popleft()
        misses.append(len(current.load_keys))
        planner.release(current.slots, changed=True)
    return misses
