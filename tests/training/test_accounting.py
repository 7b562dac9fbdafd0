"""The summary's seconds, bytes and load, and the profiler's trace."""

import json

import numpy as np
import pandas as pd
import pytest

from hpcrec.embedding.keys import owners_of
from tests.launch import SMALL_MODEL, summary, train_many

BATCH, STEPS, UNTIMED = 100, 32, 10


@pytest.fixture(scope="module")
def runs(prepared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    common = f"{SMALL_MODEL} --global-batch-size {BATCH} --unseen-rate 0"
    flags = {
        "in turn": f"{common} --no-overlap --cache-rows 3000 --warmup-ratio 0 "
        f"--profile-dir {folder}/traces",
        "short": f"{common} --limit-train-batches 3 --profile-dir {folder}/short_traces",
    }
    return train_many(2, prepared, folder, flags)


def test_bytes_and_load_equal_a_count_of_the_keys(runs, prepared):
    ids = pd.read_parquet(prepared / "train").filter(like="cat_").to_numpy(np.int64)
    every = (ids + (np.arange(26) << 40)).reshape(STEPS, 2, -1)
    keys, new = every[UNTIMED:], len(np.setdiff1d(every[UNTIMED:], every[:UNTIMED]))
    leaving = sum(
        np.sum(owners_of(np.unique(step[rank]), 2) != rank) for step in keys for rank in (0, 1)
    )
    owned = sum(np.bincount(owners_of(np.unique(step), 2)) for step in keys)

    figures = summary(runs["in turn"])
    moved, ranks = figures["bytes_moved"], figures["load_by_rank"]
    assert figures["train"]["timed_steps"] == len(keys)
    assert (moved["keys"], moved["rows"], moved["gradients"]) == tuple(
        leaving * np.array([8, 32, 32])
    )
    assert moved["samples"] == len(keys) * BATCH // 2 * 168
    assert moved["loaded"] == (sum(rank["misses"] for rank in ranks) - new) * 64
    assert [rank["keys"] for rank in ranks] == owned.tolist()
    assert [rank["samples"] for rank in ranks] == [len(keys) * BATCH // 2] * 2
    assert figures["peak_device_memory_bytes"] is None


def test_the_phases_add_up_to_the_timed_steps(runs):
    figures = summary(runs["in turn"])
    seconds = figures["load_by_rank"][0]["phase_seconds"]
    expected = (STEPS - UNTIMED) * BATCH / figures["train"]["samples_per_second"]
    assert sum(seconds.values()) == pytest.approx(expected)
    assert [phase for phase, total in figures["phase_seconds"].items() if not total] == ["device"]


@pytest.mark.parametrize(("traces", "steps"), [("traces", 10), ("short_traces", 3)])
def test_each_rank_writes_a_trace_with_named_phases(runs, traces, steps):
    for rank in (0, 1):
        path = runs["short"].parent / traces / f"rank_{rank}.pt.trace.json"
        names = [event["name"] for event in json.loads(path.read_text())["traceEvents"]]
        assert {"data", "routing", "exchange", "cache", "dense", "allreduce"} <= set(names)
        assert names.count("aten::binary_cross_entropy_with_logits") == steps
