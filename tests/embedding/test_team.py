import threading

import numpy as np
import pytest
from numba import njit, types

from hpcrec.embedding.stores.team import Team, in_parts

_thread = types.ExternalFunction("pthread_self", types.int64())
_sleep = types.ExternalFunction("usleep", types.intc(types.uintc))


@in_parts
def _visit(start, stop, visits, threads, microseconds):
    for i in range(start, stop):
        if microseconds[i] < 0:
            raise MemoryError
        if microseconds[i]:
            _sleep(microseconds[i])
        visits[i] += 1
        threads[i] = _thread()


@njit  # It keeps the GIL, which the helpers must not need.
def visit(team, microseconds):
    visits, threads = np.zeros_like(microseconds), np.zeros_like(microseconds)
    _visit(team, len(visits), 1, (visits, threads, microseconds))
    return visits, threads


def test_all_threads_work_and_each_turn_is_taken_once_under_any_delays():
    random, team, seen = np.random.default_rng(0), Team(4), set()
    for count in random.integers(40, size=400):
        delays = random.integers(200, size=count) * (random.random(count) < random.random() ** 4)
        visits, threads = visit(team.state, delays)
        assert (visits == 1).all()
        seen.update(threads)
    assert len(seen) == 4


def test_a_failure_on_any_thread_reaches_the_caller():
    team = Team(3)
    for failing in range(6):
        with pytest.raises(MemoryError):
            visit(team.state, np.where(np.arange(6) == failing, -1, 500))
    assert (visit(team.state, np.zeros(6, np.int64))[0] == 1).all()


def test_helpers_end_with_their_team():
    before = set(threading.enumerate())
    closed, dropped = Team(3), Team(2)
    helpers = set(threading.enumerate()) - before
    closed.close()
    del dropped
    assert len(helpers) == 3
    assert not any(helper.is_alive() for helper in helpers)
    assert (visit(closed.state, np.zeros(9, np.int64))[0] == 1).all()
