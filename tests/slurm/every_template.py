"""Runs each template as it is, with its own tasks and recipe, on CPU ranks.

That takes minutes, so `make test` leaves it out: pytest tests/slurm/every_template.py
"""

import pytest

from hpcrec.cli.main import main
from tests.launch import ROOT, summary
from tests.slurm.jobs import Job

# The layout that each one trains on, and its ranks.
TRAINING = {
    "try_cpu": ("criteo", 2),
    "kaggle_1gpu": ("criteo", 1),
    "avazu_1gpu": ("avazu", 1),
    "terabyte_4gpu": ("criteo", 4),
    "terabyte_multinode": ("criteo", 8),
    "yoochoose_2gpu": ("yoochoose", 2),
}


def submit(slurm, folder, name, *arguments, options=(), **variables):
    command = ["sbatch", *options, ROOT / f"slurm/{name}.sbatch", *arguments]
    job = Job(slurm, folder, *command, DATA="data", RUN="run", DEVICE="cpu", **variables)
    job.wait_for_state("COMPLETED")
    assert job.field("Restarts") == "0"
    return job


def test_none_is_left_out():
    names = {path.stem for path in ROOT.glob("slurm/*.sbatch")}
    assert names == {*TRAINING, "prepare_criteo", "own_program"}


@pytest.mark.parametrize("name", TRAINING)
def test_training(name, slurm, tmp_path):
    layout, ranks = TRAINING[name]
    log = str(tmp_path / "log")
    assert main(["synth", layout, log, "--rows", "20000"]) == 0
    assert main(["prepare", layout, log, "--out", str(tmp_path / "data")]) == 0
    submit(slurm, tmp_path, name, "--epochs", "1")
    assert summary(tmp_path / "run")["ranks"] == ranks


def test_preparing(slurm, raw_log, tmp_path):
    submit(slurm, tmp_path, "prepare_criteo", raw_log)
    assert main(["verify", str(tmp_path / "data")]) == 0


@pytest.mark.parametrize("launcher", ["mpirun", "srun"])
def test_a_users_program(launcher, slurm, tmp_path):
    command = ["python", ROOT / "examples/two_towers.py", "--epochs", "1", "--out", "towers"]
    options = ["--nodes=2", "--ntasks-per-node=1"]
    submit(slurm, tmp_path, "own_program", *command, options=options, LAUNCHER=launcher)
    assert any((tmp_path / "towers").iterdir())
