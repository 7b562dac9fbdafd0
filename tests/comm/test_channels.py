"""The group, and the start-up checks that choose between it, Horovod and mpi4py."""

import json
import sys
from pathlib import Path

import pytest

from tests.launch import assert_one_error, run

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("channels")
    run([sys.executable, HERE / "ranks_channels.py", folder], ranks=3)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(3)]


@pytest.mark.parametrize(
    ("case", "rows", "dense", "words"),
    [
        ("cpus", "shared", "horovod", ""),
        ("cpus, mpi named", "mpi", "horovod", ""),
        ("cpus on two nodes", "mpi", "horovod", ""),
        ("cpus kept apart", "mpi", "horovod", "cannot share memory (injected fault)"),
        ("no memfd", "mpi", "horovod", "cannot share memory (injected fault)"),
        ("healthy", "gloo", "horovod", ""),
        ("horovod without nccl", "gloo", "gloo", "go over NCCL instead"),
        ("stored settings", "mpi", "horovod", ""),
        ("cuda-aware", "mpi", "horovod", ""),
        ("cuda-aware, shared", "mpi", "mpi", "go over mpi4py instead"),
        ("shared", "mpi", "horovod", "share a GPU"),
        ("no store", "mpi", "horovod", "(rank 1: injected fault)"),
        ("group fails", "mpi", "horovod", "(rank 1: injected fault)"),
        ("group hangs", "mpi", "mpi", "through host memory"),
        ("rows differ", "mpi", "horovod", "rank 1: its exchange differs"),
        ("sum differs", "mpi", "horovod", "rank 1: its sum differs"),
        ("horovod fails", "gloo", "gloo", "Horovod failed its start-up check (rank 1: injected"),
        ("after horovod has failed", "gloo", "gloo", "Horovod failed its start-up check"),
        ("horovod differs", "gloo", "gloo", "rank 1: its sum differs"),
        ("horovod differs on cpus", "shared", "mpi", "go over mpi4py instead"),
    ],
)
def test_all_ranks_take_the_fastest_channels_that_work(ranks, case, rows, dense, words):
    for rank in ranks:
        assert rank[case]["channels"] == [rows, dense]
        assert words in rank[case]["said"] if words else not rank[case]["said"]


@pytest.mark.parametrize(
    ("case", "status", "fix"),
    [
        ("named group", 2, "Use --row-transport mpi."),
        ("named horovod", 2, "Use --dense-backend mpi."),
        ("stuck horovod", 1, "cannot be stopped. Give --dense-backend nccl."),
    ],
)
def test_a_failed_check_with_no_way_around_is_an_error(ranks, case, status, fix):
    for rank in ranks:
        assert rank[case]["status"] == status
        assert "rank 1: its" in rank[case]["error"]
        assert rank[case]["error"].endswith(fix)


def test_the_group_outwaits_a_slow_rank_and_equals_mpi4py_and_a_sum_in_rank_order(ranks):
    for rank in ranks:
        assert rank["after a long wait"] == 3
        assert rank["exchanges"] == [True] * 5
        assert rank["sums"] == [True] * 4


def test_on_one_node_the_group_listens_on_loopback_only(ranks):
    assert [len(rank["listens"]) for rank in ranks] == [2, 1, 1]  # Rank 0 has the store too.
    assert {address[:8] for rank in ranks for address in rank["listens"]} == {"0100007F"}


def test_later_runs_reuse_the_group_and_a_programs_own_goes_on_working(ranks):
    assert [(rank["reused"], rank["own group"]) for rank in ranks] == [(True, 3)] * 3


def lose_contact(how):
    patient = {"OMPI_MCA_odls_base_sigkill_timeout": "1"}  # mpirun's own default.
    return run([sys.executable, HERE / "ranks_losing_contact.py", how], 2, check=False, **patient)


def test_a_killed_rank_gets_no_message_from_its_peer():
    result = lose_contact("killed")
    assert result.returncode == 128 + 9
    for text in ("hpcrec: error", "Traceback", "survived"):
        assert text not in result.stdout + result.stderr


def test_a_network_error_in_nccl_ends_the_job_with_one_message():
    assert_one_error(lose_contact("network"), 1, "lost contact", "COMM_ERROR")
