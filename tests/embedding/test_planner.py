from collections import Counter, deque

import numpy as np
import pytest

from hpcrec.embedding.cache.eviction import DatasetPolicy, DriftMeter, LfuPolicy
from hpcrec.embedding.cache.history import ScoreHistory
from hpcrec.embedding.cache.planner import SlotPlanner


def planner_of(slots, eviction="lfu"):
    return SlotPlanner(slots, LfuPolicy(slots) if eviction == "lfu" else DatasetPolicy())


def use(planner, *keys, changed=False):
    """One step."""
    plan = planner.plan(np.array(keys, np.int64), may_borrow=True)
    planner.release(plan.slots, changed)
    return plan


def misses(planner, *keys):
    return len(use(planner, *keys).load_keys)


@pytest.mark.parametrize("seed", range(40))
def test_plans_keep_pinned_rows_and_write_back_exactly_the_changed(seed, monkeypatch):
    monkeypatch.setattr(LfuPolicy, "_MAX_GAIN", 2.0)  # So that scores are rescaled on the way.
    random = np.random.default_rng(seed)
    capacity, lookahead = [0, 1, 5, 20, 45, 80, 400][seed % 7], random.integers(1, 6)
    planner = planner_of(capacity, ["lfu", "dataset"][seed % 2])
    keys, slots = planner.warm_up(
        random.permutation(300)[:100], np.arange(100, 0, -1), capacity // 2
    )
    key_in, changed = dict(zip(slots, keys, strict=True)), set()
    batches = [np.unique(random.zipf(1.2, random.integers(60)) % 300) for _ in range(120)]
    waiting, planned = deque(batches), deque()
    for step, keys in enumerate(batches):
        while waiting and len(planned) < lookahead:
            plan = planner.plan(waiting[0], may_borrow=not planned)
            needed = set().union(*batches[step : step + len(planned) + 1])
            assert (plan is None) == (len(needed) > capacity and len(planned) > 0)
            if plan is None:
                break
            for slot, key in zip(plan.write_slots, plan.write_keys, strict=True):
                assert key_in.pop(slot) == key
                changed.remove(key)
            assert changed.isdisjoint([*map(key_in.get, plan.load_slots), *plan.load_keys])
            loaded = set(plan.load_keys)
            key_in = {slot: key for slot, key in key_in.items() if key not in loaded}
            key_in.update(zip(plan.load_slots, plan.load_keys, strict=True))
            planned.append(plan)
            waiting.popleft()
        slots = planned.popleft().slots
        assert [key_in[slot] for slot in slots] == list(keys)
        assert all(slots < planner.allocated)
        if trained := random.random() < 0.7:
            changed.update(keys)
        planner.release(slots, trained)
    assert planner.peak_needed == max(map(len, batches))
    assert planner.peak_rows <= max(capacity, planner.peak_needed)


def test_rows_stay_pinned_until_their_release():
    planner = planner_of(2)
    first = planner.plan(np.array([1, 2]), True)
    assert planner.plan(np.array([2, 3]), False) is None
    second = planner.plan(np.array([2, 3]), True)
    assert Counter([*first.slots, *second.slots]) == {0: 1, 1: 2, 2: 1}
    assert planner.peak_needed == 3


def test_borrowed_slots_are_given_back():
    planner = planner_of(2)
    use(planner, 1, 2, 3, 4, 5)
    use(planner, 1)
    assert misses(planner, 1, 2, 3, 4, 5) == 3


def test_warm_up_places_the_most_frequent():
    planner = planner_of(10)
    planner.warm_up(np.arange(100, 120), np.arange(20, 0, -1), 7)
    assert misses(planner, *range(100, 107)) == 0
    assert misses(planner, 107) == 1


@pytest.mark.parametrize(("eviction", "victim"), [("dataset", 2), ("lfu", 1)])
def test_policies_evict_the_least_frequent(eviction, victim):
    planner = planner_of(2, eviction)
    planner.warm_up(np.array([1, 2]), np.array([3, 2]), 0)
    for key in (2, 2, 2, 2, 1):
        use(planner, key, changed=True)
    assert list(use(planner, 3).write_keys) == [victim]


@pytest.mark.parametrize("eviction", ["dataset", "lfu"])
def test_dataset_counts_protect_rows_that_were_not_warmed_up(eviction):
    planner = planner_of(2, eviction)
    planner.warm_up(np.array([1]), np.array([9]), 0)
    for key in (1, 2, 2):
        use(planner, key, changed=True)
    assert list(use(planner, 3).write_keys) == [2]


def test_a_use_spares_a_row_among_equals():
    planner = planner_of(2, "dataset")
    for key in (1, 2, 1):
        use(planner, key, changed=True)
    assert list(use(planner, 3).write_keys) == [2]


def test_lfu_remembers_evicted_rows():
    planner = planner_of(2)
    for keys in [[1]] * 5 + [[8, 9], [1], [2], [2]]:
        use(planner, *keys, changed=True)
    assert list(use(planner, 3).write_keys) == [2]


@pytest.mark.parametrize("dataset_count", [1, 10**12])
def test_lfu_forgets_what_is_no_longer_popular(dataset_count):
    planner = planner_of(4)
    planner.warm_up(np.array([1, 2, 3]), np.full(3, dataset_count), 3)
    for _ in range(1000):
        use(planner, 1, 2, 3)
    rounds = [sum(misses(planner, key) for key in (11, 12, 13)) for _ in range(100)]
    assert rounds[0] == 3
    assert sum(rounds[-20:]) == 0


def test_lfu_still_counts_after_more_ageing_than_a_float_can_hold():
    planner = planner_of(8)
    for first in range(100, 1600, 3):  # A sliding window is fast drift.
        use(planner, *range(first, first + 6))
    for key in [0] * 10 + list(range(1, 40)):
        use(planner, key)
    assert misses(planner, 0) == 0


def test_history_gives_scores_back_once_and_drops_the_lowest():
    history, keys = ScoreHistory(buckets=1), np.arange(9)
    history.put(keys, np.array([5, 6, 7, 1, 8, 9, 10, 11, 0.3], np.float32))
    history.rescale(0.5)
    assert history.take(keys) == pytest.approx([2.5, 3, 3.5, 0, 4, 4.5, 5, 5.5, 0.15], rel=2e-3)
    assert not history.take(keys).any()


def test_drift_is_the_share_of_keys_that_are_newly_popular():
    meter, random = DriftMeter(), np.random.default_rng(0)

    def read(first_popular):
        rare = random.choice(10**9, 1000, replace=False) + 10**6
        return meter.read(np.concatenate([first_popular + np.arange(1000), rare]))

    assert np.abs([read(0) for _ in range(100)]).max() < 0.05
    read(500)
    assert read(500) == pytest.approx(0.25, abs=0.05)
    meter.age(1000)
    read(500)
    assert read(500) == pytest.approx(0, abs=0.05)
