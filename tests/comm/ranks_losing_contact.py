"""Rank 1 is killed while rank 0 waits in the group, or NCCL reports an error on both."""

import os
import signal
import sys
import time
from types import SimpleNamespace

import torch

from hpcrec.comm import job
from hpcrec.comm.group import open_group

signal.signal(signal.SIGTERM, lambda *_: None)  # As in training.
with job.mpi_job() as world:
    group = open_group(world, torch.device("cpu"))
    if sys.argv[1] == "network":
        backend, group.name = group.backend, "nccl"
        group.backend = SimpleNamespace(get_error=lambda: SimpleNamespace(name="COMM_ERROR"))
        time.sleep(60)
    elif world.rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    else:
        group.sum(torch.ones(1))
    print("survived")
