"""Rank 1 hangs, stops or is only busy, while the others wait for it."""

import os
import signal
import sys
import time

from hpcrec.comm.job import mpi_job
from hpcrec.comm.stalls import watching_for_stalls


def read_a_dead_disk():
    time.sleep(100)


# A busy rank must beat within half of the timeout, on a machine that runs other tests too.
with mpi_job() as world, watching_for_stalls(world, timeout=6 if sys.argv[1] == "busy" else 2):
    if world.rank == 1 and sys.argv[1] == "hung":
        with world.meter.phase("data"):
            read_a_dead_disk()
    if world.rank == 1 and sys.argv[1] == "stopped":
        os.kill(os.getpid(), signal.SIGSTOP)
    for _ in range(130 * (world.rank == 1)):  # Outlasts the timeout and a roll call.
        time.sleep(0.1)
        world.meter.beat()
    world.largest(0)
    print("survived")
