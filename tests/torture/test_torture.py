"""A sample of `make torture`, and a check that it can see and tell what it claims to."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from hpcrec.errors import describe
from hpcrec.storage.atomic import remove
from hpcrec.storage.spill import Spill
from tests.launch import ROOT, run
from tests.torture.calls import Fate, run_child
from tests.torture.faults import Trial
from tests.torture.scenarios import SCENARIOS, Scenario

# The test's process has threads, but these children only write a file.
pytestmark = pytest.mark.filterwarnings("ignore:This process.*is multi-threaded")


def test_a_seeded_sample_of_faults_loses_nothing():
    command = [sys.executable, "-m", "tests.torture", "--sample", 2, "--kills", 0]
    faults, failed = re.search(
        r"(\d+) faults, (\d+) failed", run(command, cwd=ROOT).stdout
    ).groups()
    assert int(faults) >= len(SCENARIOS)
    assert failed == "0"


def test_the_writes_of_arrow_and_of_the_c_library_are_seen(tmp_path):
    def write():
        with pa.OSFile("arrow", "wb") as file:
            file.write(b"1")
        np.arange(3).tofile("numpy")
        os.renames("numpy", "folder/renamed")
        return 0

    seen = []
    assert run_child(write, tmp_path, lambda call: seen.append(call) or Fate.PASS).status == 0
    assert [str(call.path) for call in seen if call.name == "write"] == ["arrow", "numpy"]
    assert [str(call.path) for call in seen if "rename" in call.name] == ["folder/renamed"]


def test_a_writer_that_is_not_atomic_fails_it(tmp_path):
    def careless():
        with (tmp_path / "trial/work/out").open("wb", buffering=0) as file:
            file.write(b"first half")
            file.write(b"second half")
        return 0

    trial = Trial(Scenario("", ()), tmp_path, tmp_path / "trial", careless)
    with pytest.raises(AssertionError, match="passes for whole"):
        trial.inject(trial.places[-1], "kill")


def test_a_removal_that_fails_names_its_folder(tmp_path):
    (tmp_path / "out/scratch").mkdir(parents=True)
    (tmp_path / "out/scratch/part").touch()

    def tidy():
        with pytest.raises(OSError) as raised:
            remove(Path("out/scratch"))
        print(describe(raised.value)[0])
        return 0

    said = run_child(tidy, tmp_path, lambda call: Fate.FULL).output
    assert "out/scratch cannot be written: No space left" in said


def test_a_spill_closes_on_a_disk_that_stays_full(tmp_path):
    def spill():
        records = Spill(tmp_path, np.dtype(np.int64), np.array([3]))
        records.add(np.zeros(3, int), np.arange(3))
        with pytest.raises(OSError, match="No space left"):
            records.read(0)
        records.close()
        return 0

    ended = run_child(spill, tmp_path, lambda c: Fate.FULL if c.name == "write" else Fate.PASS)
    assert ended == (0, "")
