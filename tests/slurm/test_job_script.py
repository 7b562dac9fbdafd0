"""Corners of the job script that a test's Slurm cannot reach. One rank runs, without MPI."""

import re
import sys
import time

import pytest

from tests.launch import ROOT, run

PROGRAMS = {
    "scontrol": 'echo "   JobState=$STATE Reason=None"; echo "$1" >>calls',
    "squeue": "",
    "apptainer": 'printf "%s\\n" "$@"',
    # In a session of its own, as a rank that is told to end takes its process group along.
    "launcher": 'echo "$1 $2"; shift 2; setsid -w "$@"; exit "${ABORT_CODE:-$?}"',
}


@pytest.fixture
def job(tmp_path):
    (programs := tmp_path / "bin").mkdir()
    for name, text in PROGRAMS.items():
        (programs / name).write_text(f"#!/bin/sh\n{text}\n")
        (programs / name).chmod(0o755)
    settings = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "own", "SLURM_JOB_NUM_NODES": "1"}
    settings |= {"LAUNCHER": "env", "HPCREC_HOME": str(ROOT), "VENV": str(tmp_path)}
    settings |= {"RUN": "run", "STATE": "RUNNING"}

    def start(*arguments, template="own_program", script=None, **variables):
        command = ["bash", script or ROOT / f"slurm/{template}.sbatch", *arguments]
        return run(command, cwd=tmp_path, check=False, **settings | variables)

    return start


def was_requeued(folder):
    return "requeue" in (folder / "calls").read_text()


@pytest.mark.parametrize("state", ["RUNNING", "COMPLETING", "CANCELLED"])
def test_a_cancelled_job_stays_so_even_if_no_signal_came(job, tmp_path, state):
    assert job("sh", "-c", "exit 75", STATE=state).returncode == 75
    assert was_requeued(tmp_path) == (state == "RUNNING")


def test_a_fault_whose_note_found_the_disk_full_is_not_requeued(job, tmp_path):
    assert job("sh", "-c", ': >"$HPCREC_NOTES/cause"; exit 1').returncode == 1
    assert not was_requeued(tmp_path)


def test_nor_is_a_crash_that_cannot_be_remembered(job, tmp_path):
    script = 'ln -s absent/file "$HPCREC_NOTES/../saved_at_crash"; kill -KILL $$'
    assert job("sh", "-c", script).returncode == 137
    assert not was_requeued(tmp_path)


@pytest.mark.parametrize("in_hpcrec", [False, True])
def test_a_programs_own_mpi_abort_is_a_fault(job, tmp_path, in_hpcrec):
    script = 'touch "$HPCREC_NOTES/in_mpi"' if in_hpcrec else ":"
    assert job("sh", "-c", script, LAUNCHER="launcher", ABORT_CODE="1").returncode == 1
    assert was_requeued(tmp_path) == in_hpcrec


def test_a_rank_outlives_the_orders_of_an_earlier_attempt(job):
    script = 'echo "0 end" >"$HPCREC_NOTES/../orders"; sleep 2.5'
    assert job("sh", "-c", script, SLURM_RESTART_COUNT="1", LAUNCHER="launcher").returncode == 0


def test_a_sweeps_ranks_reach_a_launcher_behind_env(job):
    result = job("true", LAUNCHER="env A=1 launcher", SLURM_NTASKS="8", hpcrec_ranks="2")
    assert (result.returncode, result.stdout) == (0, "-n 2\n")


def test_a_sweeps_job_runs_the_containers_hpcrec(job, tmp_path):
    (script := tmp_path / "run.sbatch").write_text(
        f'source "{ROOT}/slurm/job.sh"; hpcrec=(/absent/python); train_until_the_limit --out run'
    )
    result = job(script=script, IMAGE=str(tmp_path))
    assert f"\n{tmp_path}\nhpcrec\ntrain\n" in result.stdout


def test_mounts_are_folders_without_commas(job, tmp_path):
    (folder := tmp_path / "sweep/epochs=1,seed=2").mkdir(parents=True)
    (file := tmp_path / "scores/old.csv").parent.mkdir()
    file.touch()
    said = job(sys.executable, f"--out={file}", RUN=str(folder), IMAGE=str(tmp_path)).stdout
    bound = re.findall(r"--bind\n.*:(.*)", said)
    assert {str(folder.parent), str(file.parent)} <= {*bound}
    assert not {str(folder), str(file)} & {*bound}


def test_the_device_of_the_install_means_a_gpu(job, tmp_path):
    (tmp_path / "train").mkdir()
    said = job(template="kaggle_1gpu", DATA=".", DEVICE="cuda12", IMAGE=str(tmp_path)).stdout
    assert "\n--device\ncuda\n" in said


def test_train_is_told_when_the_time_left_was_measured(job, tmp_path):
    (tmp_path / "train").mkdir()
    (hpcrec := tmp_path / "bin/hpcrec").write_text('#!/bin/sh\necho "$HPCREC_LAUNCHED_AT"')
    hpcrec.chmod(0o755)
    before = int(time.time())
    assert before <= int(job(template="try_cpu", DATA=".").stdout) <= time.time()
