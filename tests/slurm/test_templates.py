"""The unedited templates on a real Slurm, with small data and CPU ranks."""

import os
import shutil
import sys

import pytest

from tests.day_folders import write_days
from tests.launch import ROOT, SMALL_MODEL, probabilities, run, summary
from tests.slurm.jobs import Job

FLAGS = f"{SMALL_MODEL} --global-batch-size 100 --epochs 6 --save-predictions --log-every 1"
FLAGS += " --checkpoint-every 20 --dense-backend mpi"


def test_requeues_with_and_without_warning_change_nothing(slurm, prepared, tmp_path):
    data = shutil.copytree(prepared, tmp_path / "my data")

    def submit(name):
        template, run = ROOT / "slurm/terabyte_4gpu.sbatch", str(tmp_path / name)
        settings = {"DATA": str(data), "RUN": run, "DEVICE": "cpu", "LOCAL_SCRATCH": str(tmp_path)}
        return Job(slurm, tmp_path, "sbatch", template, *FLAGS.split(), **settings)

    submit("whole run").wait_for_state("COMPLETED")
    job = submit("requeued run")
    job.wait_for_line("step 5/")
    job.call("scancel", "--batch", "--signal", "USR1", job.id)
    job.start_again()
    assert "Stopped for a signal" in job.log()
    job.wait_for_line("Saved", times=job.log().count("Saved") + 1)
    job.call("scontrol", "requeue", job.id)
    job.start_again()
    job.wait_for_state("COMPLETED")

    assert job.log().count("Resuming") == int(job.field("Restarts")) == 2
    whole, requeued = tmp_path / "whole run", tmp_path / "requeued run"
    assert summary(requeued)["ranks"] == 4
    assert probabilities(requeued).tobytes() == probabilities(whole).tobytes()


def test_requeues_are_bounded_and_a_missing_gpu_fails_at_once(slurm, raw_log, tmp_path):
    data = {"DATA": str(tmp_path / "data")}
    template = ROOT / "slurm/prepare_criteo.sbatch"
    command = ["sbatch", "--ntasks-per-node=2", template, raw_log]
    Job(slurm, tmp_path, *command, **data).wait_for_state("COMPLETED")

    template = ROOT / "slurm/try_cpu.sbatch"
    job = Job(slurm, tmp_path, "bash", template, "--time-limit", "1s", MAX_REQUEUES="0", **data)
    job.wait_for_state("FAILED")
    assert job.field("ExitCode") == "75:0"
    assert f"RUN=runs/try_cpu-{job.id}" in job.log()

    job = Job(slurm, tmp_path, "sbatch", ROOT / "slurm/kaggle_1gpu.sbatch", **data)
    job.wait_for_state("FAILED")
    assert "no usable GPU" in job.log()


def test_the_session_template_trains_day_by_day(slurm, tmp_path):
    days, out = write_days(tmp_path / "days"), tmp_path / "run"
    command = ["sbatch", ROOT / "slurm/yoochoose_2gpu.sbatch", "--epochs", "1"]
    job = Job(slurm, tmp_path, *command, DATA=str(days), RUN=str(out), DEVICE="cpu")
    job.wait_for_state("COMPLETED")
    assert summary(out)["ranks"] == 2
    assert len(summary(out)["days"]) == len(list(days.iterdir())) - 1


def test_a_job_is_submitted_with_a_copy_of_the_users_model(prepared, tmp_path):
    (sbatch := tmp_path / "sbatch").write_text('#!/bin/sh\nprintf "%s\\n" "$@"')
    sbatch.chmod(0o755)
    (file := tmp_path / "my net.py").write_text("as submitted")
    command = ["bash", ROOT / "slurm/try_cpu.sbatch", "--model", f"{file}:Net", "--epochs", "2"]
    settings = {"DATA": str(prepared), "HPCREC_HOME": str(ROOT), "VENV": sys.prefix}
    said = run(command, cwd=tmp_path, PATH=f"{tmp_path}:{os.environ['PATH']}", **settings).stdout
    file.write_text("edited")
    copy, _, name = said.splitlines()[-1].removeprefix("--model=").rpartition(":")
    assert ((tmp_path / copy).read_text(), name) == ("as submitted", "Net")


@pytest.mark.parametrize(
    "template", sorted(ROOT.glob("slurm/*.sbatch")), ids=lambda path: path.stem
)
def test_bad_inputs_are_refused_before_the_queue(template, tmp_path):
    result = run(["bash", template, "absent.tsv"], cwd=ROOT, check=False, DATA=str(tmp_path))
    assert result.returncode == 2
    assert "has no train folder" in result.stderr or "does not exist" in result.stderr
