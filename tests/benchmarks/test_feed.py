"""What a step of the Terabyte model asks of a GPU, counted on the timed stand-in on two ranks."""

import json
import sys
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import pytest

from benchmarks import workload
from benchmarks.feed import BATCH, replication_flags, terabyte_flags
from benchmarks.gpu import run_within
from tests.launch import ROOT, run

FIRST, LAST, STEPS = 8, 16, 24
PATHS = {
    "default": "--host-threads 4",
    "one thread": "--host-threads 1",
    "plain": "--host-threads 1 --row-transport mpi --dense-backend mpi --replicate-below 0",
}


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    """Rank 0's figures for one step. The large tables are cut, and the cache still evicts."""
    folder, sizes = tmp_path_factory.mktemp("feed"), [min(n, 10**6) for n in workload.TERABYTE]
    with patch.object(workload, "COUNTED_ROWS", 1 << 17):
        data = workload.made_up(folder / "data", sizes, 2 * BATCH * STEPS).folder
    common = [*terabyte_flags(data, sizes, BATCH, STEPS), *replication_flags()]
    common += ["--device=cuda", "--cache-rows=300000"]
    runs = [
        [str(ROOT), 0, FIRST, LAST, "train", "--out", str(folder / name), *common, *flags.split()]
        for name, flags in PATHS.items()
    ]
    run([sys.executable, "-m", "tests.benchmarks.ranks_feed", json.dumps(runs)], ranks=2)
    totals = {name: json.loads((folder / name / "feed_0.json").read_text()) for name in PATHS}
    counts = "launches", "waits", "pcie_bytes", "evictions", "copies"
    return {name: {n: own[n] / (LAST - FIRST) for n in counts} for name, own in totals.items()}


@pytest.mark.parametrize("path", ["default", "one thread"])
def test_a_step_has_few_launches_few_bytes_and_no_wait(steps, path):
    step = steps[path]
    assert step["evictions"] > 1000
    assert 30 < step["launches"] <= 63
    assert 1e6 < step["pcie_bytes"] <= 8e6
    assert step["copies"] <= 9
    assert step["waits"] == 0


def test_the_counts_show_a_path_through_host_memory(steps):
    assert steps["plain"]["waits"] == 3
    assert steps["plain"]["pcie_bytes"] > 8 * steps["default"]["pcie_bytes"]


def test_a_part_of_make_gpu_that_hangs_is_ended_with_its_children(tmp_path):
    log = tmp_path / "log"
    assert run_within(60, ["sh", "-c", "echo why; exit 3"], log) == "exit status 3"
    assert log.read_text() == "why\n"
    assert run_within(0, ["true"], log) == "no time left"
    hanging = ["sh", "-c", "(trap '' TERM; exec sleep 600) & echo $!; wait"]
    assert run_within(5, hanging, log) == "not done in 5 s"
    child, deadline = int(log.read_text()), time.monotonic() + 30
    while is_running(child):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_running(process):
    """One that has ended has no command line, even before it is reaped."""
    with suppress(OSError):
        return bool(Path(f"/proc/{process}/cmdline").read_text())
    return False
