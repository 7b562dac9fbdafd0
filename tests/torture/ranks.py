"""Kills one rank of a job under mpirun, at a call that is drawn at random, again and again."""

import os
from functools import partial
from itertools import count
from shlex import split

from tests.launch import HPCREC, environment, under_mpirun
from tests.torture.calls import Fate
from tests.torture.faults import Trial


def trial_on(ranks, scenario, inputs, folder):
    command = [*map(str, under_mpirun(ranks, [*HPCREC, *split(scenario.line)]))]
    return Trial(scenario, inputs, folder, partial(os.execvpe, "mpirun", command, environment()))


def kill_at_random(trial, kills, random):
    """Each launch goes on from what the last one left. Gives how many were killed."""
    trial.reset()
    killed, is_done = 0, False
    while killed < kills and not is_done:
        calls, last = count(), random.randrange(2 * len(trial.places) // (kills + 1))
        ended = trial.run(lambda _: Fate.KILL if next(calls) == last else Fate.PASS)  # noqa: B023
        is_struck = next(calls) > last
        assert is_struck == bool(ended.status), ended.output
        killed, is_done = killed + is_struck, trial.check_what_is_left(ended)
    trial.check_repetition(is_done)
    return killed
