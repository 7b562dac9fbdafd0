"""A checkpoint that is written beside training equals one for which training waits."""

import json
import os
import sys
import time
from itertools import repeat
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from hpcrec.checkpoints import parts
from hpcrec.checkpoints.manager import CheckpointManager
from hpcrec.comm.world import World
from hpcrec.runtime.workers import Workers
from hpcrec.training import stop_coordinator
from hpcrec.training.config import CheckpointConfig
from hpcrec.training.pipeline import Pipeline
from hpcrec.training.stop_coordinator import StopCoordinator
from tests.launch import SMALL_MODEL, run
from tests.torture.results import contents

COMMON = (
    f"{SMALL_MODEL} --kernels torch --global-batch-size 60 --limit-train-batches 11 "
    "--limit-val-batches 1 --limit-test-batches 1 --checkpoint-every 4 --keep-checkpoints 9 "
    "--optimizer adagrad --replicate-below 20 --mixed-dim-threshold 300 --dense-backend mpi"
)


@pytest.fixture(scope="module")
def runs(prepared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("background")
    in_a_file = f"--store-dir {folder}/store --host-memory 1M"
    runs = {
        "in turn": "--device cpu --cache-rows 900",
        "cpu": f"--device cpu --cache-rows 900 --host-threads 4 {in_a_file}",
        "device": "--device cuda --cache-rows 2200 --host-threads 4",
        "borrowing device": "--device cuda --cache-rows 10 --buffer-size 100 --host-threads 1",
        "uncached device": "--device cuda --no-cache --host-threads 4",
    }
    given = {str(folder / n): f"--dataset-dir {prepared} {COMMON} {f}" for n, f in runs.items()}
    run([sys.executable, "-m", "tests.checkpoints.ranks_background", json.dumps(given)], 2)
    return contents(folder)


@pytest.mark.parametrize("name", ["cpu", "device", "borrowing device", "uncached device"])
def test_the_same_rows_and_tensors_are_saved(runs, name):
    assert f"{name}/overlapped" in runs and "in turn/overlapped" not in runs
    for step in (4, 8, 11):
        saved = f"checkpoints/step_{step}"
        assert runs[f"{name}/{saved}"] == runs[f"in turn/{saved}"]


@pytest.mark.parametrize(("seconds_left", "stops"), [(350, True), (450, False)])
def test_a_save_that_leaves_no_time_for_another_ends_the_launch(seconds_left, stops, monkeypatch):
    """A save takes 100 seconds, and a run allows for twice that."""
    monkeypatch.setenv("SLURM_JOB_END_TIME", str(int(time.time()) + seconds_left))
    pauses = StopCoordinator(CheckpointConfig(), 0, lambda: 100, lambda: False, World.alone())
    assert not pauses.due_now()
    assert pauses.stops_at_this_save() == stops


@pytest.mark.parametrize("burst", [1, 4])
@pytest.mark.parametrize("seconds", range(150, 230, 10))
def test_slow_steps_in_flight_end_before_the_time_limit(burst, seconds, monkeypatch):
    now = [0]
    monkeypatch.setattr(stop_coordinator, "time", SimpleNamespace(time=lambda: now[0]))
    monkeypatch.setenv("SLURM_JOB_END_TIME", str(seconds))
    world, engine = World.alone(), Mock(workers=Workers())
    pauses = StopCoordinator(CheckpointConfig(), 4, lambda: 0, lambda: False, world, burst=burst)
    batches = pauses.until_pause(repeat(Mock()), saving=False)
    for _ in (pipeline := Pipeline(batches, Mock(), engine, 4, burst, world.meter)):
        pipeline.advance()
        now[0] += 10
    assert seconds - 20 - 10 * burst < now[0] < seconds


@pytest.mark.parametrize(("seconds_to_start", "stops"), [(36_000, True), (0, False)])
def test_a_slow_start_counts_against_the_time_limit(seconds_to_start, stops, monkeypatch):
    monkeypatch.setenv("HPCREC_LAUNCHED_AT", str(int(time.time()) - seconds_to_start))
    config = CheckpointConfig(time_limit="10h")
    pauses = StopCoordinator(config, 0, lambda: 0, lambda: False, World.alone())
    assert bool(pauses.due_now()) == stops


def test_only_background_rows_leave_the_page_cache_and_once_they_are_on_disk(tmp_path, monkeypatch):
    def calls_of(manager):
        calls = []
        monkeypatch.setattr(os, "fsync", lambda file: calls.append(os.fstat(file).st_size))
        monkeypatch.setattr(os, "posix_fadvise", lambda *given: calls.append(given[1:]))
        manager._write_rows(tmp_path, [(np.arange(5), np.ones((5, 3), np.float32))] * 5)
        return calls

    monkeypatch.setattr(parts, "_MOST_CACHED_BYTES", 200)
    manager, all_of_it = CheckpointManager(tmp_path, World.alone()), (0, 0, os.POSIX_FADV_DONTNEED)
    assert calls_of(manager.for_background(manager.world)) == [200, all_of_it, 400, all_of_it, 500]
    assert calls_of(manager) == [500]
