from functools import cache
from itertools import combinations

import numpy as np
import pytest

from benchmarks.policies import Drift, compare, drifted, zipf_trace
from benchmarks.reference_policies import REFERENCES, Trace, reference_misses


def small_trace(seed, keys, draws, steps):
    random = np.random.default_rng(seed)
    counts = np.bincount(random.zipf(1.3, 3 * keys) % keys, minlength=keys)
    batches = [np.unique(random.zipf(1.3, draws) % keys) for _ in range(steps)]
    return Trace(counts, [random.permutation(batch) for batch in batches])


def naive_misses(name, trace, slots, warm_rows):
    steps = [list(keys) for keys in trace.steps]
    cached, misses = list(trace.by_count[:warm_rows][::-1]), []  # The longest unused first.

    def worth(key, now):
        used = [step for step, keys in enumerate(steps) if key in keys]
        return {
            "LRU": 0,
            "LFU": trace.counts[key] + sum(step < now for step in used),
            "Static": trace.counts[key],
            "Belady": -min([step for step in used if step > now], default=len(steps)),
        }[name]

    for now, keys in enumerate(steps):
        misses.append(len(set(keys) - set(cached)))
        idle = [key for key in cached if key not in keys]
        while len(idle) + len(keys) > slots:
            idle.remove(min(idle, key=lambda key, now=now: worth(key, now)))
        cached = idle + keys
    return misses


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", REFERENCES)
def test_references_match_naive_versions(name, seed):
    trace, slots, warm_rows = (
        small_trace(seed, keys=60, draws=10, steps=50),
        10 + 3 * seed,
        3 * seed,
    )
    expected = naive_misses(name, trace, slots, warm_rows)
    assert reference_misses(REFERENCES[name], trace, slots, warm_rows) == expected


@pytest.mark.parametrize("seed", range(5))
def test_belady_matches_an_exhaustive_search(seed):
    trace, slots = small_trace(seed, keys=8, draws=3, steps=25), 4

    @cache
    def fewest(step, cached):
        if step == len(trace.steps):
            return 0
        keys = frozenset(trace.steps[step])
        choices = combinations(cached - keys, min(len(cached - keys), slots - len(keys)))
        return len(keys - cached) + min(fewest(step + 1, keys.union(kept)) for kept in choices)

    assert sum(reference_misses(REFERENCES["Belady"], trace, slots, 0)) == fewest(0, frozenset())


def test_references_refuse_a_step_that_does_not_fit():
    with pytest.raises(ValueError, match="3 keys"):
        reference_misses(REFERENCES["LRU"], Trace(np.ones(3, int), [np.arange(3)]), 2, 0)


@pytest.mark.parametrize(
    ("drift", "replaced"),
    [
        (Drift(4, abrupt=False), [0.25] * 8),
        (Drift(4, abrupt=True, share=0.5), [0, 0, 0, 0.5] * 2),
    ],
)
def test_drift_replaces_ids_at_the_stated_rate(drift, replaced):
    keys = np.arange(10_000)
    steps = drifted(Trace(np.ones_like(keys), [keys] * 9), drift).steps
    assert (np.diff(steps, axis=0) != 0).mean(axis=1) == pytest.approx(replaced, abs=0.02)


@pytest.fixture(scope="module")
def steady():
    return zipf_trace((300_000, 100_000, 3000, 50), batch=512, counted_rows=1 << 17, steps=400)


def default_over_best(trace, slots):
    misses = compare(trace, slots, settling_steps=100)
    assert misses["Belady"] == min(misses.values())
    return misses["hpcrec"] / min(misses["LRU"], misses["LFU"], misses["Static"])


@pytest.mark.parametrize("slots", [1000, 10_000])
def test_default_is_close_to_the_best_without_drift(steady, slots):
    assert default_over_best(steady, slots) < 1.02


@pytest.mark.parametrize("slots", [1000, 10_000])
@pytest.mark.parametrize("drift", [Drift(300, abrupt=False), Drift(150, abrupt=True, share=0.5)])
def test_default_beats_the_others_under_drift(steady, slots, drift):
    assert default_over_best(drifted(steady, drift), slots) < 1
