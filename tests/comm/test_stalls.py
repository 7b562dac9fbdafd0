import sys
from pathlib import Path

from tests.launch import assert_one_error, run


def stall(kind):
    program = Path(__file__).parent / "ranks_stalling.py"
    return run([sys.executable, program, kind], ranks=3, check=False)


def test_a_hung_rank_is_named_with_its_phase_and_stack():
    result = stall("hung")
    assert_one_error(result, 1, "Rank 1 on", "stuck in phase data", "read_a_dead_disk")
    assert "Rank 0" not in result.stderr


def test_a_stopped_rank_is_named():
    assert_one_error(stall("stopped"), 1, "Rank 1 does not answer", "--stall-timeout")


def test_ranks_may_wait_long_for_a_busy_one():
    assert stall("busy").stdout.count("survived") == 3
