"""The GPU path on a stand-in device, which refuses host tensors and runs its streams late."""

import json
import sys

import numpy as np
import pytest

from tests.launch import SMALL_MODEL, losses, probabilities, run, summary

COMMON = (
    f"{SMALL_MODEL} --kernels torch --global-batch-size 50 --limit-train-batches 14 --log-every 1 "
    "--limit-val-batches 1 --limit-test-batches 3 --save-predictions --host-threads 1"
)
CACHED = "--device cuda --cache-rows 2200"
TIGHT = "--device cuda --cache-ratio auto --memory-fraction"
ONE_RANK = {
    "cached": CACHED,
    "uncached": "--device cuda --no-cache",
    "borrowing": "--device cuda --cache-rows 10",
    "small buffers": f"{CACHED} --buffer-size 100",
    "in turn": f"{CACHED} --no-overlap",
    "threads": f"{CACHED} --host-threads 4",
    "moving thread": f"{CACHED} --host-threads 2",
    "graphs": f"{CACHED} --host-threads 8 --cuda-graphs",
    "borrowing threads": "--device cuda --cache-rows 10 --host-threads 4",
}
TWO_RANKS = {
    "cached": CACHED,
    "threads": f"{CACHED} --host-threads 4",
    "mpi": f"{CACHED} --dense-backend mpi --buffer-size 100",
    "cuda-aware": f"{CACHED} --cuda-aware-mpi",
    "horovod": f"{CACHED} --row-transport horovod",
}
WITH_NCCL = {  # Last, since the group then stays open.
    "nccl": (CACHED, {"nccl": ["group"]}),
    "nccl in any order": (f"{CACHED} --nondeterministic", {"nccl": ["group"]}),
    "nccl and horovod": (CACHED, {"nccl": ["group", "horovod"]}),
}
ADAMW = (
    "--interaction dcn --dcn-low-rank-dim 4 --optimizer adamw --clip-grad-norm 0.1 --max-steps 4 "
    "--gradient-accumulation-steps 2 --lr-warmup-steps 3 --precision fp16"
)
REGULARIZED = "--dropout 0.3 --batch-norm --embedding-l2 0.1 --replicate-below 100 --max-steps 3"
CLIPPED = "--clip-grad-norm 0.05 --max-steps 4"
FAULTS = (
    "lookup before upload",
    "write-back before update",
    "store before download",
    "missing copy",
)


def launch(ranks, dataset, folder, runs):
    defaults = {"eager": False, "fault": None, "may_fail": False, "start": None}
    described = [
        defaults
        | options
        | {
            "out": str(folder / name),
            "flags": [f"--dataset-dir={dataset}", *f"{COMMON} {flags}".split()],
        }
        for name, (flags, options) in runs.items()
    ]
    run([sys.executable, "-m", "tests.training.ranks_standin", json.dumps(described)], ranks)
    return {name: folder / name for name in runs}


def seen(folder):
    return json.loads((folder / "standin_0.json").read_text())


def same(one, other):
    return probabilities(one).tobytes() == probabilities(other).tobytes()


@pytest.fixture(scope="module")
def alone(prepared, tmp_path_factory):
    runs = {"cpu": ("--device cpu", {})}
    runs |= {name: (flags, {}) for name, flags in ONE_RANK.items()}
    runs |= {f"eager {name}": (ONE_RANK[name], {"eager": True}) for name in ("cached", "borrowing")}
    for precision in ("bf16", "fp16"):
        runs[precision] = f"{CACHED} --precision {precision}", {}
        runs[f"cpu {precision}"] = f"--device cpu --precision {precision}", {}
    runs |= {"adamw": (f"{CACHED} {ADAMW}", {}), "cpu adamw": (f"--device cpu {ADAMW}", {})}
    runs["adamw graphs"] = f"{CACHED} {ADAMW} --cuda-graphs", {}
    for name, flags in {"cpu": "--device cpu", "graphs": f"{CACHED} --cuda-graphs"}.items():
        runs[f"regularized {name}"] = f"{flags} {REGULARIZED}", {}
    runs["cpu graphs"] = "--device cpu --cuda-graphs", {"may_fail": True}
    runs["replicated"] = f"{CACHED} --replicate-below 100 --host-threads 4", {}
    runs["cpu resumed"] = "--device cpu --epochs 2", {"start": "cpu"}
    for name in ("cached", "uncached"):
        runs[f"{name} resumed"] = f"{ONE_RANK[name]} --epochs 2", {"start": name}
    runs["auto"] = "--device cuda", {}
    # First, since it counts the memory that earlier runs of the process have left in use.
    runs = {"tight auto": (f"{TIGHT} 0.0028", {})} | runs
    runs["auto resumed"] = f"{TIGHT} 0.0028 --epochs 2", {"start": "auto"}
    runs["full"] = f"{CACHED} --memory-fraction 0.0004", {"may_fail": True}
    for fault in FAULTS:
        eager = fault == "write-back before update"
        flags = "--device cuda --cache-rows 500" if eager else CACHED
        runs[fault] = flags, {"fault": fault, "eager": eager, "may_fail": True}
    return launch(None, prepared, tmp_path_factory.mktemp("alone"), runs)


@pytest.fixture(scope="module")
def together(prepared, tmp_path_factory):
    runs = {name: (flags, {}) for name, flags in {"cpu": "--device cpu", **TWO_RANKS}.items()}
    runs["tight auto"] = f"{TIGHT} 0.0015 --store-dir /none --host-memory auto", {}
    for name, flags in {"cpu": "--device cpu", "cached": CACHED}.items():
        runs[f"regularized {name}"] = f"{flags} {REGULARIZED}", {}
    runs["cpu clipped"] = f"--device cpu {CLIPPED}", {}
    runs |= WITH_NCCL | {"nccl clipped": (f"{CACHED} {CLIPPED}", {"nccl": ["group"]})}
    return launch(2, prepared, tmp_path_factory.mktemp("together"), runs)


@pytest.mark.parametrize("name", [*ONE_RANK, "eager cached", "eager borrowing"])
def test_one_rank_equals_the_cpu(alone, name):
    assert same(alone[name], alone["cpu"])
    assert np.array_equal(losses(alone[name]), losses(alone["cpu"]))
    figures = summary(alone[name])
    assert figures["device"] == "standin"
    assert figures["peak_device_memory_bytes"] > 0
    assert (figures["bytes_moved"]["written_back"] > 0) == (name != "uncached")
    assert (seen(alone[name])["side_stream_ops"] > 0) == (name != "in turn")


@pytest.mark.parametrize("name", [*TWO_RANKS, *WITH_NCCL])
def test_two_ranks_equal_the_cpu(together, name):
    assert same(together[name], together["cpu"])
    assert summary(together[name])["bytes_moved"]["written_back"] > 0


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_low_precision_equals_the_cpus(alone, precision):
    assert same(alone[precision], alone[f"cpu {precision}"])
    assert not same(alone[precision], alone["cpu"])


def test_replicated_tables_equal_the_cpus_partitioned_ones(alone):
    assert same(alone["replicated"], alone["cpu"])


def test_adamw_with_a_schedule_clipping_and_accumulation_equals_the_cpus(alone):
    assert same(alone["adamw"], alone["cpu adamw"])
    assert same(alone["adamw graphs"], alone["cpu adamw"])


def test_dropout_batch_norm_and_l2_equal_the_cpus(alone, together):
    assert same(alone["regularized graphs"], alone["regularized cpu"])
    assert same(together["regularized cached"], together["regularized cpu"])


def test_graphs_are_replayed_twice_a_step_and_need_a_gpu(alone):
    assert [seen(alone[name])["replays"] for name in ("graphs", "cached")] == [2 * (1 + 14), 0]
    assert seen(alone["cpu graphs"])["status"] == 2
    assert "--cuda-graphs needs a GPU" in seen(alone["cpu graphs"])["errors"]


@pytest.mark.parametrize("name", ["cached", "uncached"])
def test_a_checkpoint_leaves_the_device_and_returns_whole(alone, name):
    assert summary(alone[f"{name} resumed"])["restarts"] == 1
    assert same(alone[f"{name} resumed"], alone["cpu resumed"])


def test_with_no_size_a_device_holds_all_rows_that_fit(alone):
    figures = summary(alone["auto"])
    assert (figures["cache_sized_by"], figures["store"]) == ("tables", "none")
    assert same(alone["auto"], alone["cpu"])
    assert same(alone["auto resumed"], alone["cpu resumed"])


def test_an_automatic_cache_stays_within_the_memory_fraction(alone, together):
    for runs in (alone, together):
        figures = summary(runs["tight auto"])
        assert (figures["cache_sized_by"], figures["store"]) == ("gpu memory", "memory")
        assert figures["cache"]["rows"] > 10 * summary(runs["cpu"])["cache"]["rows"]
        assert 'cache_ratio = "auto"' in (runs["tight auto"] / "config.toml").read_text()
        assert same(runs["tight auto"], runs["cpu"])


@pytest.mark.parametrize("fault", FAULTS)
def test_a_missing_wait_or_copy_is_caught(alone, fault):
    assert seen(alone[fault])["status"] or not same(alone[fault], alone["cpu"])


def test_the_host_waits_only_where_mpi_needs_it(alone, together):
    for name in ("cached", "uncached", "fp16", "threads", "moving thread", "replicated"):
        assert seen(alone[name])["waits_for_own_step"] == 0
        assert seen(alone[name])["other_waits"] == 0
    for name in ("cached", "cuda-aware"):  # For the rows, their gradients and the dense ones.
        assert seen(together[name])["waits_for_own_step"] == 3 * 12
        assert seen(together[name])["other_waits"] == 0


@pytest.mark.parametrize("name", WITH_NCCL)
def test_over_nccl_the_host_never_waits_for_the_step_in_hand(together, name):
    figures, found = summary(together[name]), seen(together[name])
    assert figures["row_transport"] == "nccl"
    assert figures["dense_backend"] == ("horovod" if "horovod" in name else "nccl")
    assert found["waits_for_own_step"] == found["other_waits"] == 0


def test_clipping_over_nccl_needs_no_wait(together):
    assert seen(together["nccl clipped"])["waits_for_own_step"] == 0
    assert same(together["nccl clipped"], together["cpu clipped"])


def test_two_communicators_are_never_in_flight_together(together):
    found = seen(together["nccl and horovod"])
    assert found["launches"].count("horovod") > 14
    assert found["unordered"] == []


def test_only_a_device_is_made_deterministic_and_a_flag_prevents_it(together):
    modes = [seen(together[name])["deterministic"] for name in ("cpu", "nccl", "nccl in any order")]
    assert modes == [False, True, False]


def test_the_buffer_size_bounds_page_locked_memory(alone):
    assert 0 < seen(alone["small buffers"])["pinned"] < seen(alone["cached"])["pinned"] * 0.8


def test_a_full_device_says_what_to_lower(alone):
    result = seen(alone["full"])
    assert result["status"] == 1
    assert "out of memory" in result["errors"]
    assert "--memory-fraction from 0.0004" in result["errors"]
