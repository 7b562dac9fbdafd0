"""The cache never changes the result. Three ranks, since two hide a varying order of sums."""

import numpy as np
import pytest

from tests.launch import SMALL_MODEL, losses, probabilities, summary, train_many

OPTIMIZERS = ("sgd", "adagrad", "rowwise-adagrad")
COMMON = f"{SMALL_MODEL} --global-batch-size 100 --epochs 2 --shuffle-batches --save-predictions"
COMMON += " --host-threads 1 --limit-train-batches 16 --limit-val-batches 1 --unseen-rate 0"
CACHES = {
    "lfu": "--cache-rows 2000 --eviction lfu",
    "dataset": "--cache-rows 2000 --eviction dataset --lookahead 1 --warmup-ratio 1",
    "roomy": "--cache-ratio 0.3 --lookahead 50 --warmup-ratio 0 --buffer-size 40",
    "borrowing lfu": "--cache-rows 2 --eviction lfu",
    "borrowing dataset": "--cache-rows 500 --eviction dataset --lookahead 0",
}
VARIANTS = {"torch": "--kernels torch", "fbgemm": "--kernels fbgemm", "fp16": "--precision fp16"}
THREADED = (
    "sgd none",
    "adagrad lfu",
    "adagrad roomy",
    "sgd borrowing dataset",
    "torch borrowing lfu",
    "wide file",
    "replicated lfu",
    "rounding store",  # Its result shows every single eviction.
)
# Two CPUs get only the moving thread.
WITH_THREADS = [*((name, 6) for name in THREADED), ("rounding store", 2)]


@pytest.fixture(scope="module")
def runs(prepared, tmp_path_factory):
    flags = {
        f"{optimizer} {name}": f"{COMMON} --optimizer {optimizer} {cache} --dense-backend horovod"
        for optimizer in OPTIMIZERS
        for name, cache in {"none": "--no-cache", **CACHES}.items()
    }
    flags["mpi none"] = f"{COMMON} --no-cache --dense-backend mpi"
    flags["mpi lfu"] = f"{COMMON} {CACHES['lfu']} --dense-backend mpi"
    flags["other seed"] = f"{COMMON} --no-cache --dense-backend mpi --seed 1"
    flags["adagrad in turn"] = f"{COMMON} {CACHES['lfu']} --no-overlap"
    flags["adagrad horovod rows"] = f"{COMMON} {CACHES['lfu']} --row-transport horovod"
    flags["adagrad mpi rows"] = f"{COMMON} {CACHES['lfu']} --row-transport mpi"
    flags["adagrad direct"] = f"{COMMON} {CACHES['lfu']} --cuda-aware-mpi"
    flags["adagrad nccl rows"] = f"{COMMON} {CACHES['lfu']} --row-transport nccl"
    for variant, flag in VARIANTS.items():
        flags[f"{variant} none"] = f"{COMMON} {flag} --no-cache"
        flags[f"{variant} borrowing lfu"] = f"{COMMON} {flag} {CACHES['borrowing lfu']}"
    folder = tmp_path_factory.mktemp("exact")
    wide = f"{COMMON} --embedding-dim 64 --dense-arch-layer-sizes 64"
    flags["wide none"] = f"{wide} --no-cache"
    flags["wide file"] = f"{wide} {CACHES['lfu']} --store-dir {folder}/store --host-memory 1M"
    flags["replicated none"] = f"{COMMON} --replicate-below 100 --no-cache"
    flags["replicated lfu"] = f"{COMMON} --replicate-below 100 --cache-rows 1500"
    flags["rounding store"] = f"{COMMON} {CACHES['lfu']} --store-precision bf16"
    brief = f"{SMALL_MODEL} --global-batch-size 48 --optimizer sgd --save-predictions --log-every 1"
    brief += " --limit-train-batches 4 --limit-val-batches 1 --limit-test-batches 1"
    tuned = f"{brief} --kernels triton --replicate-below 100 --row-transport nccl"
    flags["brief none"] = f"{brief} --no-cache"
    flags["triton none"] = f"{tuned} --no-cache"
    flags["triton lfu"] = f"{tuned} --cache-rows 600 --host-threads 8"
    flags |= {f"{name} on {n}": f"{flags[name]} --host-threads {n}" for name, n in WITH_THREADS}
    return train_many(3, prepared, folder, flags, prelude="tests.training.delays")


@pytest.mark.parametrize(
    ("optimizer", "cache"),
    [
        *((optimizer, cache) for optimizer in OPTIMIZERS for cache in CACHES),
        *(("adagrad", other) for other in ("in turn", "direct")),
        *(("adagrad", f"{transport} rows") for transport in ("mpi", "horovod", "nccl")),
        *((variant, "borrowing lfu") for variant in VARIANTS),
        ("mpi", "lfu"),
        ("wide", "file"),
        ("replicated", "lfu"),
    ],
)
def test_predictions_are_bit_identical(runs, optimizer, cache):
    cached, uncached = runs[f"{optimizer} {cache}"], runs[f"{optimizer} none"]
    assert probabilities(cached).tobytes() == probabilities(uncached).tobytes()
    assert np.array_equal(losses(cached), losses(uncached))

    figures = summary(cached)
    assert figures["dense_backend"] == ("mpi" if optimizer == "mpi" else "horovod")
    assert figures["cache"]["evictions"] > 100 * figures["train"]["steps"]
    borrowed = figures["cache"]["peak_rows"] > figures["cache"]["rows"]
    assert borrowed == figures["cache"]["borrowed"] == cache.startswith("borrowing")
    assert summary(uncached)["cache"]["evictions"] == 0


@pytest.mark.parametrize(("name", "cpus"), WITH_THREADS)
def test_no_timing_of_threads_changes_a_result_or_an_eviction(runs, name, cpus):
    threaded, plain = runs[f"{name} on {cpus}"], runs[name]
    assert (summary(threaded)["host_threads"], summary(plain)["host_threads"]) == (cpus, 1)
    assert probabilities(threaded).tobytes() == probabilities(plain).tobytes()
    assert np.array_equal(losses(threaded), losses(plain))
    assert summary(threaded)["cache"] == summary(plain)["cache"]


def test_replicated_tables_change_only_rounding_and_spare_keys(runs):
    ours, plain = runs["replicated none"], runs["adagrad none"]
    np.testing.assert_allclose(probabilities(ours), probabilities(plain), atol=1e-3)
    assert summary(ours)["bytes_moved"]["keys"] < summary(plain)["bytes_moved"]["keys"]


def test_skipping_zeros_changes_only_rounding_whatever_the_cache(runs, prepared, tmp_path):
    caches = {"none": "--no-cache", "lfu": CACHES["lfu"]}
    flags = {name: f"{COMMON} --optimizer sgd {cache}" for name, cache in caches.items()}
    ours = train_many(3, prepared, tmp_path, flags, prelude="tests.training.skipping_zeros")
    uncached, cached = map(probabilities, ours.values())
    assert cached.tobytes() == uncached.tobytes()
    np.testing.assert_allclose(cached, probabilities(runs["sgd none"]), atol=1e-5)


def test_optimizer_and_seed_do_change_the_predictions(runs):
    names = [f"{optimizer} none" for optimizer in OPTIMIZERS] + ["other seed"]
    assert len({probabilities(runs[name]).tobytes() for name in names}) == 4


@pytest.mark.parametrize("kernels", ["torch", "fbgemm"])
def test_the_kernels_differ_only_by_rounding(runs, kernels):
    ours, numba = runs[f"{kernels} none"], runs["adagrad none"]
    assert (summary(ours)["kernels"], summary(numba)["kernels"]) == (kernels, "numba")
    np.testing.assert_allclose(probabilities(ours), probabilities(numba), atol=1e-3)


def test_tritons_kernels_change_only_rounding_and_the_cache_nothing(runs):
    cached, uncached, numba = (runs[name] for name in ("triton lfu", "triton none", "brief none"))
    assert summary(cached)["kernels"] == "triton"
    assert summary(cached)["cache"]["evictions"] > 0
    assert probabilities(cached).tobytes() == probabilities(uncached).tobytes()
    np.testing.assert_allclose(probabilities(cached), probabilities(numba), atol=1e-6)
    np.testing.assert_allclose(losses(cached), losses(numba), rtol=1e-5)


def test_the_store_used_its_file_and_left_nothing(runs):
    moved = summary(runs["wide file"])["bytes_moved"]
    assert moved["store_read"] > 0
    assert moved["store_written"] > 0
    assert not any((runs["wide file"].parent / "store").iterdir())


def test_the_reported_size_ends_the_borrowing(runs, prepared, tmp_path):
    needed = summary(runs["sgd borrowing lfu"])["cache"]["rows_needed"]
    sizes = {str(rows): f"{COMMON} --cache-rows {rows}" for rows in (needed, needed - 3)}
    enough, too_few = (
        summary(run)["cache"] for run in train_many(3, prepared, tmp_path, sizes).values()
    )
    assert enough["peak_rows"] <= enough["rows"] == needed
    assert too_few["borrowed"]
