"""The ranks named in the arguments fail, while the others wait in a collective."""

import os
import signal
import sys
import time

from hpcrec.comm.job import mpi_job
from hpcrec.errors import InputError

how, stagger, *failing = sys.argv[1:]
with mpi_job() as world:
    world.allgather(None)
    if str(world.rank) in failing:
        time.sleep(float(stagger) * failing.index(str(world.rank)))
        if how == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        raise {"input": InputError, "bug": ZeroDivisionError}[how](f"fault of rank {world.rank}")
    world.allgather(None)
    print("survived")
