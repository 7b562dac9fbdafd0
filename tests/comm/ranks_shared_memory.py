"""Shared memory against mpi4py's alltoall, with inboxes that are too small or still in use."""

import os
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from hpcrec.comm import shared_memory
from hpcrec.comm.job import mpi_job
from hpcrec.comm.transport import RowTransport
from hpcrec.runtime.device import Device

with mpi_job() as world, patch.object(shared_memory, "_INBOX_FLOATS", 4096):
    descriptors = len(list(Path("/proc/self/fd").iterdir()))
    shared = shared_memory.open_shared_memory(world)
    transport = RowTransport(shared, world, Device(torch.device("cpu"), world.meter), False)
    together, own = np.random.default_rng(0), np.random.default_rng(world.rank + 1)
    held, ways = [], []
    for _ in range(400):
        width, most = together.choice([1, 5, 16]), together.choice([1, 2, 30, 200])
        exchange = world.agree_on(own.integers(most, size=world.size))
        rows = own.random((exchange.send_counts.sum(), width), np.float32)
        expected = world.alltoall(rows, exchange)
        with (
            patch.object(world, "start_alltoall", wraps=world.start_alltoall) as over_mpi,
            patch.object(world, "tell_each", wraps=world.tell_each) as asking,
        ):
            # Each rank keeps views of earlier results for as long as it likes.
            held.append((transport.send(torch.from_numpy(rows), exchange, "rows")[:], expected))
        ways.append(over_mpi.called)
        assert asking.call_count == 1
        assert all(np.array_equal(arrived, wanted) for arrived, wanted in held)
        held = [pair for pair in held if own.random() < 0.5]
    assert all(other == ways for other in world.allgather(ways))
    assert 40 < sum(ways) < 300

    del shared, transport, held
    assert len(list(Path("/proc/self/fd").iterdir())) == descriptors

    # As in separate containers, where a rank's number names another process to the others.
    create = os.memfd_create
    with patch.object(os, "memfd_create", lambda name: create("other")):
        assert "cannot see each other" in shared_memory.open_shared_memory(world)
    fill = shared_memory.Delivery.fill
    with patch.object(shared_memory.Delivery, "fill", lambda to, rows: fill(to, rows + world.rank)):
        assert "its exchange differs" in shared_memory.open_shared_memory(world)
    print("checked")
