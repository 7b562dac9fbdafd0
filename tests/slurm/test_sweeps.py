"""`hpcrec sweep --slurm` on a real Slurm."""

import re

from hpcrec.cli.main import main
from tests.launch import HPCREC, SMALL_MODEL, summary
from tests.slurm.jobs import wait_for

# Stands for mpirun, in the runs on several ranks: one stops early once, and then both fail.
LAUNCHER = """#!/bin/sh
echo "launch ${SLURM_RESTART_COUNT:-0} on $SLURM_NTASKS tasks of $CLUSTER_NAME: $*"
[ "$2 ${SLURM_RESTART_COUNT:-0}" != "2 0" ] || exit 75
until [ -e "$0.may_fail" ]; do sleep 1; done
exit 1
"""


def test_jobs_requeue_take_turns_and_outlive_failures(slurm, prepared, tmp_path):
    folder = tmp_path / "100%j $(echo) it's"
    folder.mkdir()
    (folder / "data").symlink_to(prepared)
    (tmp_path / "launcher").write_text(LAUNCHER)
    (tmp_path / "launcher").chmod(0o755)
    assert main(["templates", str(folder)]) == 0
    (folder / "slurm/site.sh").write_text("export SBATCH_TIMELIMIT=30 CLUSTER_NAME=ours")
    command = [*HPCREC, "sweep", "--slurm", "--out", "sweep", "--dataset-dir", "data"]
    command += ["--vary", "ranks", "2", "3", "1", "--max-jobs", "1", "--sbatch", "nice=7"]
    command += ["--launcher", tmp_path / "launcher", "--device", "cpu", *SMALL_MODEL.split()]

    def call(*words):
        return slurm(*words, cwd=folder, HPCREC_HOME="").stdout

    def log(ranks):
        path = folder / f"sweep/jobs/ranks={ranks}.log"
        return path.read_text() if path.exists() else ""

    first, *_ = jobs = re.findall(r"is job (\d+)", call(*command))
    assert len(jobs) == 3
    wait_for(lambda: "Restarts=1" in call("scontrol", "show", "job", first), lambda: log(2))
    assert "Nice=7" in call("scontrol", "show", "job", first)
    assert "3 in the queue, 0 to do" in call(*command)
    assert not log(3)

    (tmp_path / "launcher.may_fail").touch()
    wait_for(lambda: not call("squeue", "--noheader", "--jobs", ",".join(jobs)), lambda: log(1))
    assert re.findall(r"launch (\d) on (\d) tasks of ours", log(2) + log(3)) == [
        ("0", "2"),
        ("1", "2"),
        ("0", "3"),
    ]
    assert re.search(r"--time-limit=(30|29):", log(3))
    assert summary(folder / "sweep/ranks=1")["test"]["samples"] == 401
