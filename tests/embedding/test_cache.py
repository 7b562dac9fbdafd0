from collections import Counter, deque

import numpy as np
import pytest
import torch

from hpcrec.embedding.cache.device_rows import DeviceRows
from hpcrec.embedding.cache.resident import ResidentPlanner
from hpcrec.embedding.config import CacheConfig, RowLayout
from hpcrec.embedding.initializer import RowInitializer
from hpcrec.embedding.kernels.numba_kernels import NumbaKernels
from hpcrec.embedding.kernels.torch_kernels import TorchKernels
from hpcrec.embedding.keys import ID_BITS
from hpcrec.embedding.stores.host import HostStore
from hpcrec.errors import InputError
from hpcrec.runtime.device import Device
from hpcrec.runtime.meter import Meter
from hpcrec.runtime.workers import Workers

FIRST = RowInitializer(RowLayout(3, "rowwise-adagrad"), np.ones(1, np.float32), seed=0)
CPU = torch.device("cpu")


def cache_of(slots, kernels=None, most_pinned=1 << 20, **settings):
    config, store, device = (
        CacheConfig(**settings),
        HostStore(FIRST.layout),
        Device(CPU, Meter(), most_pinned),
    )
    kernels, sizes = kernels or NumbaKernels(), np.array([1 << 20])
    return DeviceRows(slots, sizes, config, FIRST, store, kernels, Workers(), device, Meter())


def rows_in(cache, slots):
    return cache.table.read(torch.from_numpy(slots)).numpy()


def use(cache, *keys, changed=False):
    """One step. Returns its misses."""
    pinned = cache.pin(np.array(keys), may_borrow=True)
    cache.release(pinned.slots, changed)
    return pinned.misses


@pytest.mark.parametrize("seed", range(60))
def test_no_update_is_lost_and_slots_are_borrowed_only_when_needed(seed):
    random = np.random.default_rng(seed)
    capacity, lookahead = int(random.choice([0, 1, 5, 20, 45, 80, 400])), random.integers(6)
    cache = cache_of(
        capacity,
        [NumbaKernels(), TorchKernels()][seed % 2],
        most_pinned=random.choice([1, 6, 1 << 20]),
        eviction=random.choice(["lfu", "dataset"]),
        warmup_ratio=random.choice([0, 0.7, 1]),
    )
    cache.warm_up(random.permutation(300)[:100], np.arange(100, 0, -1))
    batches = [np.unique(random.zipf(1.2, random.integers(60)) % 300) for _ in range(120)]
    expected = FIRST.make(np.arange(300))
    waiting, planned = deque(batches), deque()
    for keys in batches:
        while waiting and len(planned) < lookahead and (pinned := cache.pin(waiting[0], False)):
            planned.append(pinned)
            waiting.popleft()
        slots = (planned.popleft() if planned else cache.pin(waiting.popleft(), True)).slots
        assert np.array_equal(rows_in(cache, slots), expected[keys])
        if changed := random.random() < 0.7:
            expected[keys] = random.random((len(keys), 4), np.float32)
            cache.table.write(torch.from_numpy(slots), torch.from_numpy(expected[keys]))
        cache.release(slots, changed)

    usage, largest = cache.usage(), max(map(len, batches))
    assert usage.peak_needed == largest
    assert usage.peak_rows <= max(capacity, largest)
    slots = cache.pin(np.arange(300), True).slots
    assert np.array_equal(rows_in(cache, slots), expected)


def test_rows_stay_pinned_while_their_update_is_delayed():
    cache = cache_of(2)
    first = cache.pin(np.array([1, 2]), True)
    assert cache.pin(np.array([2, 3]), False) is None
    second = cache.pin(np.array([2, 3]), True)
    assert Counter([*first.slots, *second.slots]) == {0: 1, 1: 2, 2: 1}
    assert cache.usage().peak_needed == 3


def test_borrowed_slots_are_given_back():
    cache = cache_of(2)
    use(cache, 1, 2, 3, 4, 5)
    use(cache, 1)
    assert use(cache, 1, 2, 3, 4, 5) == 3


def test_only_changed_rows_are_written_back(monkeypatch):
    written = []
    monkeypatch.setattr(HostStore, "write", lambda _, keys, rows: written.extend(keys))
    cache = cache_of(2)
    use(cache, 1, changed=True)
    use(cache, 2)
    use(cache, 3, 4)
    use(cache, 5, 6)
    cache.usage()
    assert written == [1]


def test_warm_up_loads_the_most_frequent_share():
    cache = cache_of(10, warmup_ratio=0.7)
    cache.warm_up(np.arange(100, 120), np.arange(20, 0, -1))
    assert use(cache, *range(100, 107)) == 0
    assert use(cache, 107) == 1


def test_tables_that_cannot_fit_name_the_flag():
    with pytest.raises(InputError, match="--cache-ratio"):
        cache_of(1 << 50, no_cache=True)


@pytest.mark.parametrize("share", [40, 1000], ids=["hashed", "direct"])
def test_a_resident_row_keeps_the_slot_of_its_first_use(share):
    random, sizes, slots = np.random.default_rng(share), np.array([300, 0, 700]), {}
    planner = ResidentPlanner(share, sizes)
    known = np.concatenate([np.arange(0, 300, 9), (2 << ID_BITS) + np.arange(0, 700, 11)])
    for _ in range(8):
        keys = random.choice(known, 20, replace=False)
        assert planner.find(keys).tolist() == [slots.get(key, -1) for key in keys]
        planner.plan(keys, may_borrow=True)
        for key, slot in zip(keys, planner.find(keys), strict=True):
            assert slots.setdefault(key, slot) == slot
    assert sorted(slots.values()) == list(range(len(slots)))
