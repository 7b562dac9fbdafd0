"""Importing this makes the workers, and whoever gives them work, dawdle at random."""

import random
import time

from hpcrec.comm.launcher import launched_rank
from hpcrec.runtime.workers import Worker

_random = random.Random(launched_rank())


def _delayed(method):
    def run(worker, *arguments):
        if worker.threaded and _random.random() < 0.2:
            time.sleep(_random.expovariate(1 / 0.003))
        return method(worker, *arguments)

    return run


Worker._run, Worker.submit = _delayed(Worker._run), _delayed(Worker.submit)
