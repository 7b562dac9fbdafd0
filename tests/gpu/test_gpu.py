"""Whole runs on a GPU. Of the packages they need only the required ones, Triton and pytest."""

import importlib.util
import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.launch import HPCREC, assert_one_error, headline, losses, probabilities, run, summary

GPUS = torch.cuda.device_count()
VISIBLE = {
    "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", ",".join("012"[:GPUS])),
    "HPCREC_SHARE_GPUS": "1",
}
COMMON = "--learning-rate 0.3 --global-batch-size 60 --log-every 1 --save-predictions"
COMMON += " --device cuda --host-threads 4"
CACHED, UNCACHED = "--cache-rows 4000", "--no-cache"
BAGS = f"--multi-hot-sizes {','.join(['3', '1'] * 13)} --max-steps 10"
# These must give the bits of the run without a cache.
EVICTING = {
    "cached": CACHED,
    "small buffers": f"{CACHED} --buffer-size 50 --memory-fraction 0.5",
    "borrowing": "--cache-rows 10",
    "in turn": f"{CACHED} --no-overlap",
    "one thread": f"{CACHED} --host-threads 1",
    "two threads": f"{CACHED} --host-threads 2",
    "eight threads": f"{CACHED} --host-threads 8",
    "graphs": f"{CACHED} --cuda-graphs",
    "saving": f"{CACHED} --checkpoint-every 7",
}
# Each is compared with the CPU, and its slack multiplies the tolerance.
ROUNDED = {
    "cached": (CACHED, 1),
    "torch": (f"{CACHED} --kernels torch", 1),
    "replicated": (f"{CACHED} --replicate-below 200", 1),
    "nondeterministic": (f"{CACHED} --nondeterministic", 1),
    "nccl": (f"{CACHED} --row-transport nccl --dense-backend nccl", 1),
    "mpi": (f"{CACHED} --row-transport mpi --dense-backend mpi", 1),
    "horovod": (f"{CACHED} --row-transport horovod", 1),
    **{p: (f"{CACHED} --kernels triton --precision {p}", 50) for p in ("tf32", "bf16", "fp16")},
}
WHOLE = {
    "cpu": "--device cpu",
    "uncached": UNCACHED,
    **EVICTING,
    "auto": "--cache-ratio auto",
    **{name: flags for name, (flags, _) in ROUNDED.items()},
}
# The two runs of each must give the same bits.
PAIRS = {
    **{
        f"slow streams, {kind}": [
            f"--slow --optimizer {kind} --learning-rate 0.01 --global-batch-size 256 {cache}"
            for cache in ("--cache-rows 8000", UNCACHED)
        ]
        for kind in ("sgd", "adagrad", "rowwise-adagrad")
    },
    "bags": [f"{BAGS} {CACHED}", f"{BAGS} {UNCACHED}"],
    "bags in torch": [f"{BAGS} --kernels torch {cache}" for cache in (CACHED, UNCACHED)],
    "graphs in bf16 with accumulation": [
        f"{CACHED} --precision bf16 --gradient-accumulation-steps 2 {graphs}"
        for graphs in ("--cuda-graphs", "")
    ],
}
# On three ranks, where the order of a sum matters.
BRIEFLY = "--max-steps 12 --clip-grad-norm 0.2"
NCCL = f"{'--apart' * (GPUS < 3)} --row-transport nccl --dense-backend nccl {BRIEFLY}"
OVER_NCCL = {
    "cpu": f"--device cpu {BRIEFLY}",
    "uncached": f"{NCCL} {UNCACHED}",
    "cached": f"{NCCL} --cache-rows 2000",
    "replicated": f"{NCCL} {CACHED} --replicate-below 200",
    "nondeterministic": f"{NCCL} {CACHED} --nondeterministic",
}


def lack(name, ranks):
    if ranks > 1 and not shutil.which("mpirun"):
        return "needs mpirun"
    if name == "nccl" and ranks > GPUS:
        return "needs two GPUs"
    if name == "horovod" and not importlib.util.find_spec("horovod"):
        return "needs Horovod"
    return None


class Launch:
    """Runs in one launch of their own, which goes on in the background."""

    def __init__(self, pool, ranks, runs, dataset, folder):
        self.ranks, self.folder = ranks, folder
        described = {
            str(folder / name): [f"--dataset-dir={dataset}", *f"{COMMON} {flags}".split()]
            for name, flags in runs.items()
            if not lack(name, ranks)
        }
        command = [sys.executable, "-m", "tests.gpu.ranks_runs", json.dumps(described)]
        if described:
            self._job = pool.submit(run, command, ranks > 1 and ranks, check=False, **VISIBLE)

    def __getitem__(self, name):
        if reason := lack(name, self.ranks):
            pytest.skip(reason)
        errors, out = self._job.result().stderr, self.folder / name
        own = errors.partition(f"== {out}\n")[2].partition("\n== ")[0]
        assert (out / "summary.json").exists(), own or errors[-3000:]
        return out


@pytest.fixture(scope="module")
def launches(prepared, tmp_path_factory):
    folders = [tmp_path_factory.mktemp("gpu") for _ in range(4)]
    pairs = {f"{name} {at}": both[at] for name, both in PAIRS.items() for at in (0, 1)}
    traced = {"traced": f"{CACHED} --profile-dir {folders[0]}"}
    with ThreadPoolExecutor() as pool:
        yield {
            "one rank": Launch(pool, 1, WHOLE | traced, prepared, folders[0]),
            "two ranks": Launch(pool, 2, WHOLE, prepared, folders[1]),
            "pairs": Launch(pool, 1, pairs, prepared, folders[2]),
            "three ranks": Launch(pool, 3, OVER_NCCL, prepared, folders[3]),
        }


@pytest.fixture(params=["one rank", "two ranks"])
def runs(request, launches):
    return launches[request.param]


@pytest.mark.parametrize("name", ROUNDED)
def test_a_gpu_agrees_with_the_cpu(runs, name):
    figures, slack = summary(runs[name]), ROUNDED[name][1]
    assert figures["device"] == "cuda"
    assert figures["peak_device_memory_bytes"] > 0
    if not figures["train"]["skipped_steps"]:
        np.testing.assert_allclose(losses(runs[name]), losses(runs["cpu"]), atol=1e-4 * slack)
    expected = headline(summary(runs["cpu"])["test"])
    assert headline(figures["test"]) == pytest.approx(expected, abs=1e-3 * slack)


@pytest.mark.parametrize("name", [*EVICTING, "auto"])
def test_no_cache_thread_or_graph_changes_a_bit(runs, name):
    evictions = summary(runs[name])["cache"]["evictions"]
    assert evictions == 0 if name == "auto" else evictions > 1000
    np.testing.assert_array_equal(probabilities(runs[name]), probabilities(runs["uncached"]))


@pytest.mark.parametrize("name", PAIRS)
def test_other_settings_repeat_bit_for_bit(launches, name):
    first, second = (launches["pairs"][f"{name} {at}"] for at in (0, 1))
    assert summary(first)["cache"]["evictions"] > 0
    np.testing.assert_array_equal(probabilities(first), probabilities(second))


def test_three_ranks_over_nccl(launches):
    runs = {name: launches["three ranks"][name] for name in OVER_NCCL}
    expected = losses(runs.pop("cpu"))
    for out in runs.values():
        assert summary(out)["row_transport"] == summary(out)["dense_backend"] == "nccl"
        np.testing.assert_allclose(losses(out), expected, atol=1e-4)
    assert summary(runs["cached"])["cache"]["evictions"] > 0
    np.testing.assert_array_equal(probabilities(runs["cached"]), probabilities(runs["uncached"]))


def test_the_fast_paths_are_the_default(runs):
    figures = summary(runs["cached"])
    assert figures["kernels"] == "triton"
    assert figures["row_transport"] == ("nccl" if 1 < runs.ranks <= GPUS else "mpi")


def test_the_trace_shows_two_streams(launches):
    trace = json.loads((launches["one rank"]["traced"].parent / "rank_0.pt.trace.json").read_text())
    kernels = [event for event in trace["traceEvents"] if event.get("cat") == "kernel"]
    assert len({event["args"]["stream"] for event in kernels}) >= 2


def test_too_little_memory(tmp_path):
    flags = "--device cuda --memory-fraction 0.002 --batch-size 100000 --limit-train-batches 1"
    flags += " --cache-rows 1000"
    result = run([*HPCREC, "train", "--out", tmp_path, *flags.split()], check=False, **VISIBLE)
    assert_one_error(result, 1, "out of memory", "--memory-fraction")
