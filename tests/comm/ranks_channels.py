"""On three ranks: chooses channels while rank 1 alone has a fault. Writes each rank's findings.

CPUs play the GPUs, and gloo and Horovod's MPI play NCCL.
"""

import json
import os
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest.mock import patch

import horovod.torch as hvd
import numpy as np
import torch
import torch.distributed as dist

from hpcrec.comm import group, trial
from hpcrec.comm.job import mpi_job
from hpcrec.errors import JobError
from hpcrec.runtime.device import Device
from hpcrec.training.config import DeviceConfig
from hpcrec.training.setup import machine
from hpcrec.training.setup.channels import open_channels
from tests.log import logged

FOLDER, CPU = Path(sys.argv[1]), torch.device("cpu")
SHORT_LIMIT = 5.0


def failing(owner, name):
    return patch.object(owner, name, side_effect=RuntimeError("injected fault\nsecond line"))


def hanging(owner, name):
    return patch.object(owner, name, lambda *_: threading.Event().wait())


def off_by_one(owner, name, spoilt=lambda result, arguments: result):
    original = getattr(owner, name)

    def wrong(*arguments):
        result = original(*arguments)
        spoilt(result, arguments).view(-1)[-1] += 1
        return result

    return patch.object(owner, name, wrong)


def choose(world, own_fault=None, everywhere=(), gpus=True, **flags):
    for known in group._open.values():
        known.backend.shutdown()
    group._open.clear()
    device = Device(CPU, world.meter)
    device.is_host = not gpus
    with logged() as said, ExitStack() as stack:
        for change in (*everywhere, *([own_fault] if own_fault and world.rank == 1 else [])):
            stack.enter_context(change)
        try:
            dense, rows = open_channels(DeviceConfig(**flags), world, device)
        except JobError as error:
            return {"error": str(error), "status": error.exit_status}
    return {"channels": [rows.name, dense.name], "said": " ".join(said)}


def choices(world):
    nccl = [patch.object(hvd, "nccl_built", lambda: True)]
    denied = PermissionError("injected fault")
    short = patch.object(trial, "SECONDS", SHORT_LIMIT)
    shared = patch.object(machine, "ranks_share_a_gpu", lambda *_: True)
    wrong_rows, wrong_horovod = off_by_one(group.Group, "alltoall"), off_by_one(hvd, "synchronize")
    wrong_sum = off_by_one(group.Group, "sum", lambda _, arguments: arguments[1])

    def spoil_horovod(at_shutdown, everywhere, **flags):
        """Leaves it running, since it could not be started again."""
        kept = patch.object(hvd, "shutdown", side_effect=at_shutdown)
        forgotten = patch("hpcrec.comm.horovod._stopped_for", [])
        return choose(world, wrong_horovod, [*everywhere, kept, forgotten], **flags)

    return {
        "cpus": choose(world, gpus=False),
        "cpus, mpi named": choose(world, gpus=False, row_transport="mpi"),
        "cpus on two nodes": choose(world, patch("socket.gethostname", str), gpus=False),
        "cpus kept apart": choose(world, patch("mmap.mmap", side_effect=denied), gpus=False),
        "no memfd": choose(world, None, [patch("os.memfd_create", side_effect=denied)], gpus=False),
        "healthy": choose(world, None, nccl),
        "horovod without nccl": choose(world),
        "stored settings": choose(world, None, nccl, row_transport="mpi"),
        "cuda-aware": choose(world, None, nccl, cuda_aware_mpi=True),
        "cuda-aware, shared": choose(world, None, [shared], cuda_aware_mpi=True),
        "shared": choose(world, None, [*nccl, shared]),
        "no store": choose(world, failing(dist, "TCPStore"), [short]),
        "group fails": choose(world, failing(group.Group, "alltoall")),
        "group hangs": choose(world, hanging(group.Group, "sum"), [short], dense_backend="mpi"),
        "rows differ": choose(world, wrong_rows),
        "sum differs": choose(world, wrong_sum),
        "named group": choose(world, wrong_rows, row_transport="nccl"),
        "horovod differs": spoil_horovod(None, nccl),
        "horovod differs on cpus": spoil_horovod(None, [], gpus=False),
        "named horovod": spoil_horovod(None, nccl, dense_backend="horovod"),
        "stuck horovod": spoil_horovod(RuntimeError, nccl),
        "horovod fails": choose(world, failing(hvd, "allreduce_async_"), nccl),
        "after horovod has failed": choose(world, None, nccl),
    }


def listening():
    """This process's addresses, as the kernel prints them."""
    links = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            links.add(str(descriptor.readlink()))
    tables = Path("/proc/self/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in links}


def use(world):
    before = listening()
    with patch.object(trial, "SECONDS", SHORT_LIMIT):
        own = group.open_group(world, CPU)
    found = {"listens": sorted(listening() - before)}
    found["reused"] = group.open_group(world, CPU) is own

    time.sleep(SHORT_LIMIT + 0.5 if world.rank == 1 else 0)  # As if it were saving.
    own.sum(ranks := torch.ones(1))
    found["after a long wait"] = int(ranks)
    random, found["exchanges"], found["sums"] = np.random.default_rng(world.rank), [], []
    for most in (1, 2, 2, 2, 300):  # Empty messages, and ranks that send or get nothing.
        exchange = world.agree_on(random.integers(most, size=world.size))
        rows = random.random((exchange.send_counts.sum(), 5), np.float32)
        arrived = own.alltoall(torch.from_numpy(rows), exchange).numpy()
        found["exchanges"].append(np.array_equal(arrived, world.alltoall(rows, exchange)))
    for length in (1, 2, 3, 1000):
        terms = world.allgather(random.standard_normal(length, np.float32))
        own.sum_in_fixed_order(buffer := torch.tensor(terms[world.rank]))
        found["sums"].append(np.array_equal(buffer, terms[0] + terms[1] + terms[2]))
    return found


with mpi_job() as world:
    with patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo"):
        dist.init_process_group(
            "gloo", f"file://{FOLDER}/store", rank=world.rank, world_size=world.size
        )
    findings = use(world) | choices(world)
    dist.all_reduce(ranks := torch.ones(1))
    dist.destroy_process_group()
    findings["own group"] = int(ranks)
    (FOLDER / f"{world.rank}.json").write_text(json.dumps(findings))
