import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from hpcrec.comm import job
from tests.launch import HPCREC, SMALL_MODEL, assert_one_error, run, summary

HERE = Path(__file__).parent
TINY_RUN = f"train --limit-train-batches 1 --out run {SMALL_MODEL}".split()


def fail(*arguments):
    return run([sys.executable, HERE / "ranks_failing.py", *arguments], ranks=3, check=False)


def test_alltoall_whole_and_in_pieces():
    assert run([sys.executable, HERE / "ranks_alltoall.py"], ranks=3).stdout.count("checked") == 3


def test_shared_memory_equals_mpi_and_never_overwrites_rows_in_use():
    output = run([sys.executable, HERE / "ranks_shared_memory.py"], ranks=3).stdout
    assert output.count("checked") == 3


@pytest.mark.parametrize(
    ("stagger", "ranks"), [(0, "0"), (0, "2"), (0, "012"), (0.15, "210"), (0.5, "21")]
)
def test_failures_end_the_job_with_one_message(stagger, ranks):
    result = fail("input", stagger, *ranks)
    assert_one_error(result, 2, "fault of rank")
    assert "survived" not in result.stdout


def test_a_rank_that_oversleeps_still_hears_that_another_reports(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    clock.sleep = lambda _: setattr(clock, "now", 60)
    monkeypatch.setattr(job, "time", clock)
    notices = Mock(Get_rank=lambda: 1, Get_size=lambda: 2)
    notices.Iprobe = lambda rank=None: rank == 0 and clock.now > 0
    assert not job._elected_to_report(notices)
    notices.Isend.assert_not_called()


def test_a_bug_shows_one_traceback_and_its_rank():
    result = fail("bug", 0, 1, 2)
    assert result.returncode == 1
    assert result.stderr.count("Traceback") == result.stderr.count("On rank") == 1


def test_a_killed_rank_ends_the_job():
    result = fail("killed", 0, 1)
    assert result.returncode != 0
    assert "survived" not in result.stdout


@pytest.mark.parametrize(
    "variables",
    [("HOROVOD_RANK", "HOROVOD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")],
)
def test_a_launcher_that_mpi_does_not_know_is_refused(variables, tmp_path):
    launcher = dict(zip(variables, "04", strict=True))
    result = run([*HPCREC, *TINY_RUN], cwd=tmp_path, check=False, **launcher)
    assert_one_error(result, 2, "started 4 ranks", "MPI sees 1")
    assert not list(tmp_path.iterdir())


def test_torchrun_gets_the_matching_mpirun_line(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    local = [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    command = [*torchrun, *local, "-m", "hpcrec", "train", "--out", "my run"]
    result = run(command, cwd=tmp_path, check=False)
    assert result.returncode != 0
    assert result.stderr.count("mpirun -np 2 rank_to_device.sh hpcrec train --out 'my run'") == 1


def test_a_broken_horovod_is_named_and_replaced_unless_demanded(tmp_path):
    (tmp_path / "horovod").mkdir()  # Found first, since `python -m` looks in the working folder.
    (tmp_path / "horovod/__init__.py").write_text("raise OSError('undefined symbol')")
    demanded = run([*HPCREC, *TINY_RUN, "--dense-backend", "horovod"], 2, tmp_path, check=False)
    assert_one_error(demanded, 2, "Horovod", "undefined symbol", "--dense-backend mpi")
    replaced = run([*HPCREC, *TINY_RUN], 2, tmp_path)
    assert replaced.stdout.count("Horovod is installed but cannot be used: undefined symbol") == 1
    assert summary(tmp_path / "run")["dense_backend"] == "mpi"
