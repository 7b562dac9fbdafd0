"""Rank 1 hangs, stops or is only busy, while the others wait for it."""

import os
import signal
import sys
import time

from hpcrec.comm.job import mpi_job
from hpcrec.comm.stalls import watching_for_stalls


def read_a_dead_disk():
    time.sleep(100)


with mpi_job() as world, watching_for_stalls(world, timeout=2):
    if world.rank == 1 and sys.argv[1] == "hung":
        with world.meter.phase("data"):
            read_a_dead_disk()
    if world.rank == 1 and sys.argv[1] == "stopped":
        os.kill(os.getpid(), signal.SIGSTOP)
    for _ in range(70 * (world.rank == 1)):
        time.sleep(0.1)
        world.meter.beat()
    world.largest(0)
    print("survived")
