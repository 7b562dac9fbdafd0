"""A sample of `make torture`, and a check that it can see and tell what it claims to."""

import os
import re
import sys

import numpy as np
import pyarrow as pa
import pytest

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
