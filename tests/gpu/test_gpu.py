"""Needs a GPU, and of the packages only the required ones and pytest."""

import importlib.util
import json
import os
import shutil
import sys

import numpy as np
import pytest
import torch

from tests.launch import HPCREC, assert_one_error, losses, probabilities, run, summary, train_many

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

COMMON = "--learning-rate 0.3 --global-batch-size 64 --log-every 1 --save-predictions"
CACHED = "--device cuda --cache-rows 4000"
EXACT = {
    "cached": CACHED,
    "small buffers": f"{CACHED} --buffer-size 50 --memory-fraction 0.5",
    "borrowing": "--device cuda --cache-rows 10",
    "in turn": f"{CACHED} --no-overlap",
}
ROUNDED = {"torch": "--kernels torch", **{p: f"--precision {p}" for p in ("tf32", "bf16", "fp16")}}


@pytest.fixture(scope="module")
def gpus():
    several = torch.cuda.device_count() > 1
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1" if several else "0")
    return {"CUDA_VISIBLE_DEVICES": visible, "HPCREC_SHARE_GPUS": "1"}


@pytest.fixture(scope="module", params=[None, 2], ids=["one rank", "two ranks"])
def runs(request, prepared, gpus, tmp_path_factory):
    if request.param and not shutil.which("mpirun"):
        pytest.skip("needs mpirun")
    folder = tmp_path_factory.mktemp("gpu")
    flags = {"cpu": "--device cpu", "uncached": "--device cuda --no-cache", **EXACT}
    flags |= {name: f"{CACHED} {extra}" for name, extra in ROUNDED.items()}
    flags["traced"] = f"{CACHED} --profile-dir {folder}"
    if importlib.util.find_spec("horovod"):
        flags["horovod"] = f"{CACHED} --row-transport horovod"
    flags = {name: f"{COMMON} {extra}" for name, extra in flags.items()}
    return train_many(request.param, prepared, folder, flags, **gpus)


def test_a_gpu_agrees_with_the_cpu(runs):
    for name in runs.keys() - {"cpu"}:
        figures, slack = summary(runs[name]), 50 if name in ("tf32", "bf16", "fp16") else 1
        assert figures["device"] == "cuda"
        assert figures["peak_device_memory_bytes"] > 0
        if not figures["train"]["skipped_steps"]:
            np.testing.assert_allclose(losses(runs[name]), losses(runs["cpu"]), atol=1e-4 * slack)
        assert figures["test"] == pytest.approx(summary(runs["cpu"])["test"], abs=1e-3 * slack)


@pytest.mark.parametrize("name", EXACT)
def test_no_update_is_lost(runs, name):
    assert summary(runs[name])["cache"]["evictions"] > 1000
    expected = probabilities(runs["uncached"])
    np.testing.assert_allclose(probabilities(runs[name]), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "rowwise-adagrad"])
def test_slow_streams_lose_nothing_and_nothing_synchronizes(prepared, gpus, tmp_path, optimizer):
    program = [sys.executable, "-m", "tests.gpu.ranks_slow_streams", "train"]
    common = f"--optimizer {optimizer} --batch-size 256 --device cuda --save-predictions".split()
    for name, cache in (("cached", "--cache-rows=8000"), ("uncached", "--no-cache")):
        run([*program, "--dataset-dir", prepared, "--out", tmp_path / name, *common, cache], **gpus)
    assert summary(tmp_path / "cached")["cache"]["evictions"] > 1000
    results = (probabilities(tmp_path / name) for name in ("cached", "uncached"))
    np.testing.assert_allclose(*results, atol=1e-5, rtol=0)


def test_fbgemm_is_the_default_where_it_is_installed(runs):
    installed = importlib.util.find_spec("fbgemm_gpu")
    assert summary(runs["cached"])["kernels"] == ("fbgemm" if installed else "torch")


def test_the_trace_shows_two_streams(runs):
    trace = json.loads((runs["traced"].parent / "rank_0.pt.trace.json").read_text())
    kernels = [event for event in trace["traceEvents"] if event.get("cat") == "kernel"]
    assert len({event["args"]["stream"] for event in kernels}) >= 2


def test_too_little_memory(gpus, tmp_path):
    flags = "--device cuda --memory-fraction 0.002 --batch-size 100000 --limit-train-batches 1"
    result = run([*HPCREC, "train", "--out", tmp_path, *flags.split()], check=False, **gpus)
    assert_one_error(result, 1, "out of memory", "--memory-fraction")
