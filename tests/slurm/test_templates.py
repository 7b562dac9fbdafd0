"""The unedited templates on a real Slurm, with small data and CPU ranks."""

import os
import re
import shutil
import sys

import pytest

from hpcrec.cli.main import main
from tests.launch import ROOT, probabilities, run, summary
from tests.slurm.cluster import Cluster
from tests.slurm.jobs import Job, wait_for

# In each try it waits at its twelfth training step until the test lets it go on.
MODEL = """
import os, pathlib, time, torch

class Net(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = torch.nn.Linear(features.dense + len(features.names) * 8, 1)

    def forward(self, inputs):
        STEPS.extend([1] * self.training)
        attempt = os.environ.get("SLURM_RESTART_COUNT", "0")
        if len(STEPS) == 12:
            pathlib.Path(f"waiting {attempt}").touch()
            while not os.path.exists(f"go on {attempt}"):
                time.sleep(0.2)
        return self.linear(torch.cat([inputs.dense, inputs.embeddings.flatten(1)], 1)).squeeze(1)

STEPS = []
"""
FLAGS = "--model net.py:Net --embedding-dim 8 --learning-rate 0.05 --global-batch-size 100"
FLAGS += " --epochs 2 --cache-ratio 0.3 --replicate-below 100 --checkpoint-every 5"
FLAGS += " --save-predictions --dense-backend mpi"


def test_warnings_and_lost_nodes_change_nothing(needs_slurm, prepared, tmp_path):
    data = shutil.copytree(prepared, tmp_path / "my data")

    def submit(name, going_on, **variables):
        (folder := tmp_path / name).mkdir()
        (folder / "net.py").write_text(MODEL)
        (folder / f"go on {going_on}").touch()
        command = ["sbatch", "--ntasks=3", "--ntasks-per-node=2"]
        command += [ROOT / "slurm/terabyte_multinode.sbatch", *FLAGS.split()]
        return Job(slurm, folder, *command, DATA=data, RUN="my run", DEVICE="cpu", **variables)

    def hold(attempt):
        waits = (job.folder / f"waiting {attempt}").exists
        wait_for(lambda: waits() or job.field("JobState") == "FAILED", job.log)
        assert waits(), job.log()

    with Cluster(tmp_path, timeout=30) as slurm:
        submit("whole", going_on=0, LAUNCHER="srun").wait_for_state("COMPLETED")
        job = submit("disturbed", going_on=3)

        hold(0)
        job.call("scancel", "--batch", "--signal", "USR1", job.id)
        (orders,) = job.folder.glob("my run/.job-*/orders")
        wait_for(lambda: "stop" in orders.read_text(), job.log)
        slurm("sleep", "3")  # The ranks look once a second.
        (job.folder / "go on 0").touch()

        hold(1)
        assert "Stopped for a signal" in job.log()
        slurm.node("kill", "node2")
        job.wait_for_line("requeuing, as a node does not answer")
        slurm("sleep", "3")  # As in life, Slurm gives the node up only later.
        slurm("scontrol", "update", "NodeName=node2", "State=down", "Reason=lost")

        hold(2)
        slurm.node("restore", "node2")
        slurm.node("cut", job.field("BatchHost"))  # Rank 0 lives on there, and holds the lock.
        job.wait_for_state("COMPLETED")
        assert job.log().count("Resuming") == int(job.field("Restarts")) == 3

    whole, disturbed = tmp_path / "whole/my run", tmp_path / "disturbed/my run"
    assert summary(disturbed)["ranks"] == 3
    assert probabilities(disturbed).tobytes() == probabilities(whole).tobytes()


def test_copied_templates_prepare_and_a_missing_gpu_is_not_requeued(slurm, raw_log, tmp_path):
    assert main(["templates", str(tmp_path)]) == 0
    settings = {"DATA": "data", "HPCREC_HOME": "", "VENV": "", "PATH": os.defpath}
    two_nodes = ["sbatch", "--nodes=2", "--ntasks-per-node=1"]
    job = Job(slurm, tmp_path, *two_nodes, "slurm/prepare_criteo.sbatch", raw_log, **settings)
    job.wait_for_state("COMPLETED")
    assert not list(tmp_path.glob("data/.*"))

    template = "slurm/terabyte_multinode.sbatch"
    job = Job(slurm, tmp_path, *two_nodes, template, LAUNCHER="srun", **settings)
    job.wait_for_state("FAILED")
    assert "no usable GPU" in job.log()
    assert (job.field("ExitCode"), job.field("Restarts")) == ("2:0", "0")


def test_copying_again_keeps_the_users_edits(tmp_path, capsys):
    command = ["templates", str(tmp_path)]
    assert main(command) == 0
    site, template = tmp_path / "slurm/site.sh", tmp_path / "slurm/try_cpu.sbatch"
    site.write_text("mine")
    assert main(command) == 0
    template.write_text("edited")
    assert main(command) == 2
    assert "try_cpu.sbatch differs" in capsys.readouterr().err
    assert template.read_text() == "edited"
    assert main([*command, "--overwrite"]) == 0
    assert site.read_text() == "mine"
    assert template.read_text() == (ROOT / "slurm/try_cpu.sbatch").read_text()


def fake_programs(folder, *names):
    """Each prints its arguments, one a line."""
    for name in names:
        (folder / name).write_text('#!/bin/sh\nprintf "%s\\n" "$@"')
        (folder / name).chmod(0o755)
    path = f"{folder}:{os.environ['PATH']}"
    return {"PATH": path, "HPCREC_HOME": str(ROOT), "VENV": sys.prefix}


def test_a_job_is_submitted_with_a_copy_of_the_users_model(prepared, tmp_path):
    (file := tmp_path / "my net.py").write_text("as submitted")
    command = ["bash", ROOT / "slurm/try_cpu.sbatch", "--model", f"{file}:Net", "--epochs", "2"]
    said = run(command, cwd=tmp_path, DATA=str(prepared), **fake_programs(tmp_path, "sbatch"))
    file.write_text("edited")
    copy, _, name = said.stdout.splitlines()[-1].removeprefix("--model=").rpartition(":")
    assert ((tmp_path / copy).read_text(), name) == ("as submitted", "Net")


def test_a_container_sees_the_paths_in_the_command(prepared, tmp_path):
    (work := tmp_path / "work").mkdir()
    (earlier := tmp_path / "earlier run").mkdir()
    (runs := tmp_path / "runs").mkdir()
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "try", "SLURM_NTASKS": "1", "LAUNCHER": "env"}
    job |= {"DATA": str(prepared), "RUN": str(runs / "new"), "IMAGE": str(tmp_path)}
    command = ["bash", ROOT / "slurm/try_cpu.sbatch", f"--init-from={earlier}"]
    said = run(command, cwd=work, **job, **fake_programs(tmp_path, "apptainer", "squeue")).stdout
    bound = re.findall(r"--bind\n.*:(.*)", said)
    assert {*map(str, (work, earlier, runs, prepared))} <= {*bound}
    assert len(bound) == len({*bound})
    assert f"\n{tmp_path}\nhpcrec\ntrain\n" in said


@pytest.mark.parametrize(
    "template", sorted(ROOT.glob("slurm/*.sbatch")), ids=lambda path: path.stem
)
def test_bad_inputs_are_refused_before_the_queue(template, tmp_path):
    result = run(["bash", template, "absent.tsv"], cwd=ROOT, check=False, DATA=str(tmp_path))
    assert result.returncode == 2
    assert re.search("has no train folder|does not exist|no program absent.tsv", result.stderr)
