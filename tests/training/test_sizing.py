from types import SimpleNamespace

import numpy as np
import pytest
import torch

from benchmarks.workload import TERABYTE
from hpcrec.training.memory import sizing
from hpcrec.training.memory.sizing import Room, size_for
from tests.training.demands import job

GB, ROWS = 10**9, sum(TERABYTE)


def sized(flags="", gpu=80, host=500, ranks=4, nodes=1, sizes=TERABYTE, samples=4 * 10**9):
    config, demand = job(f"--recipe criteo-terabyte {flags}", sizes, ranks, samples)
    device = None if gpu is None else np.full(ranks, gpu) * GB
    room = Room(device, np.full(ranks, host) * GB, np.arange(ranks) * nodes // ranks)
    return size_for(config, demand, gpu is not None, room)


def slots(found):
    return found.config.cache.total_slots(ROWS)


def test_rows_that_all_fit_need_no_cache_and_no_store():
    found = sized("--store-dir d --host-memory auto")
    assert found.config.cache.no_cache
    assert found.choices() == {"cache_sized_by": "tables", "store": "none"}


@pytest.mark.parametrize(
    ("flags", "row_bytes"),
    [("", 512), ("--optimizer adam", 1536), ("--sharding column", 512), ("--sharding table", 512)],
)
def test_the_cache_takes_most_of_the_smallest_gpu_and_leaves_room_for_a_step(flags, row_bytes):
    found = sized(flags, gpu=[80, 80, 16, 80])
    assert found.sized_by == "gpu memory"
    assert 0.5 * 16 * GB < slots(found) / 4 * row_bytes < 0.9 * 16 * GB
    assert slots(sized(f"{flags} --global-batch-size 65536", gpu=16)) < 0.8 * slots(found)


def test_a_model_that_nearly_fills_the_gpu_still_gets_the_default_cache():
    assert slots(sized("--global-batch-size 262144", gpu=8)) == pytest.approx(0.01 * ROWS, abs=4)


def test_a_cache_is_no_larger_than_the_dataset_can_fill():
    found = sized(sizes=(10**9,) * 20 + (10,) * 6, samples=10**6)  # The six are replicated.
    assert (found.config.cache.cache_rows, found.sized_by) == (20 * 10**6, "dataset")


def test_bookkeeping_takes_a_quarter_of_a_node_at_most_and_spares_a_store_that_fits():
    found = sized(ranks=1, host=16)
    assert found.sized_by == "host memory"
    assert 80 * slots(found) == pytest.approx(4 * GB)
    tight = sized("--store-dir d --host-memory auto", ranks=1, host=110)
    assert (tight.sized_by, tight.store) == ("host memory", "memory")
    assert 0.01 * ROWS < slots(tight) < (110 * GB - 528 * ROWS) / 80


def test_counting_does_not_grow_with_an_automatic_cache():
    asked = sized(ranks=1).counting(lambda limit: limit)
    assert (asked(2 * 10**8), asked(7)) == (1 << 22, 7)
    assert sized("--cache-ratio 0.5").counting(lambda limit: limit)(2 * 10**8) == 2 * 10**8


def test_a_cpu_a_given_size_and_a_16_bit_store_ignore_the_free_memory():
    assert slots(sized(gpu=None)) == int(0.01 * ROWS)
    assert slots(sized("--cache-rows 5")) == 5
    for gpu in (16, 80):
        found = sized("--store-precision bf16", gpu=gpu)
        assert slots(found) == int(0.01 * ROWS)
        assert "Give --cache-ratio a number" in found.lines[0]


@pytest.mark.parametrize("gpu", [None, 16])
def test_the_store_goes_to_disk_only_if_a_node_cannot_hold_it(gpu):
    flags = "--store-dir d --host-memory auto"
    assert sized(flags, gpu, host=160).store == "memory"
    assert sized(flags, gpu, host=80, nodes=2).store == "memory"
    assert sized(flags, gpu, host=80, samples=10**6).store == "memory"
    for found in (sized(flags, gpu, host=80), sized(flags, gpu, host=[160, 160, 40, 40], nodes=2)):
        assert found.store == "file"
        assert 8 * GB < found.config.cache.host_memory < 20 * GB
        assert "the rest in d" in found.lines[-1]
    assert sized("--store-dir d", gpu, host=160).store == "file"


@pytest.mark.parametrize(
    ("flags", "gpus", "least", "most"),
    [("", "abc", 67, 70), ("", "aab", 32, 35), ("--memory-fraction 0.25", "aab", 19, 19)],
)
def test_ranks_on_one_gpu_divide_what_is_free_there(monkeypatch, flags, gpus, least, most):
    runtime = SimpleNamespace(
        empty_cache=lambda: None,
        mem_get_info=lambda: (70 * GB, 80 * GB),
        memory_reserved=lambda: GB,
    )
    monkeypatch.setattr(torch, "get_device_module", lambda _: runtime)
    monkeypatch.setattr(sizing.machine, "gpu_identity", lambda: "a")
    world = SimpleNamespace(rank=0, size=3, allgather=lambda own: [own, *gpus[1:]])
    free = sizing._free_on_device(job(flags, TERABYTE)[0], torch.device("cuda"), world)
    assert least * GB <= free <= most * GB
