"""Checks and times the collectives that training uses, over each channel that works."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

from hpcrec.comm.allreduce import Allreduce
from hpcrec.comm.group import Group
from hpcrec.comm.horovod import Horovod
from hpcrec.comm.shared_memory import SharedMemory
from hpcrec.comm.transport import RowTransport
from hpcrec.comm.world import World
from hpcrec.runtime.device import Device

_ROWS, _WIDTH = 1 << 16, 64  # 16 MiB on each rank.
_ROUNDS = 5


def time_collectives(
    horovod: Horovod | None,
    group: Group | None,
    shared: SharedMemory | None,
    target: torch.device,
    world: World,
) -> Iterator[tuple[str, float | None]]:
    """Bytes per second that each rank hands in: 0 for a single rank, and None for wrong data."""
    device, size = Device(target, world.meter), world.size
    share = max(1, _ROWS // size)
    others = torch.arange(size, dtype=torch.float32).repeat_interleave(share)[:, None]
    columns = torch.arange(_WIDTH) % 7

    def measure(run: Callable[[], torch.Tensor], expected: torch.Tensor) -> float | None:
        seconds, right = [], True
        for _ in range(_ROUNDS):
            world.largest(0)
            started = time.perf_counter()
            result = run()
            device.wait_for(device.mark())
            seconds.append(time.perf_counter() - started)
            right &= torch.equal(result.cpu(), expected)
        slowest = max(world.allgather(float(np.median(seconds))))
        return expected.nbytes / slowest * (size > 1) if all(world.allgather(right)) else None

    exchange = world.agree_on(np.full(size, share))
    rows = (world.rank * size + others + columns).to(target)
    arriving = others * size + world.rank + columns
    for carrier in (None, *(channel for channel in (shared, group) if channel)):
        transport = RowTransport(carrier, world, device, direct=False)
        send = partial(transport.send, rows, exchange, "rows")
        yield f"{transport.name} alltoall", measure(send, arriving)

    terms = (world.rank + columns.float()).repeat(_ROWS).to(target)
    total = (size * (size - 1) / 2 + size * columns.float()).repeat(_ROWS)

    def summed(allreduce: Allreduce) -> torch.Tensor:
        allreduce.start(buffer := terms.clone())()
        return buffer

    for adder in (None, *(channel for channel in (horovod, group) if channel)):
        allreduce = Allreduce(adder, world, device, overlap=False)
        yield f"{allreduce.name} allreduce", measure(partial(summed, allreduce), total)
