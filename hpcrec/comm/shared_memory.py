"""Rows between the CPU ranks of one node, which write them straight into each other's memory.

MPI would copy them once more, through the kernel. Here it only says where, and when they are there.
"""

import mmap
import os
import uuid
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.comm import trial
from hpcrec.comm.world import Exchange, World

_INBOXES = 3  # Of each rank. Rows take one for each width, and so do gradients.
_INBOX_FLOATS = 8 << 20  # Only pages that have been written take memory.
_LINE_FLOATS = 16
_NO_ROOM = -1


class Delivery(NamedTuple):
    """An exchange that has begun. Each rank fills the `parts`, one for each rank, and finishes."""

    memory: Array  # [rows, width]: all ranks' inboxes.
    parts: list[slice]  # Of its rows.
    arriving: Array
    world: World

    def fill(self, rows: torch.Tensor) -> None:
        """Takes them grouped by destination."""
        left = rows.numpy()
        for part in self.parts:
            count = part.stop - part.start
            self.memory[part], left = left[:count], left[count:]

    def places(self) -> Array:
        """Where in `memory` each of those rows belongs."""
        return np.concatenate([np.arange(p.start, p.stop, dtype=np.int64) for p in self.parts])

    def finish(self) -> torch.Tensor:
        """This rank's rows, grouped by source."""
        self.world.barrier()
        return torch.from_numpy(self.arriving)


class SharedMemory:
    name = "shared"

    def __init__(self, floats: Array, world: World) -> None:
        self._floats, self._world = floats, world
        self._lent: list[Callable[[], object]] = [lambda: None] * _INBOXES

    def begin(self, exchange: Exchange, width: int) -> Delivery | None:
        """Collective. None on all ranks if any has no room. Otherwise all must finish it."""
        world = self._world
        # An inbox is free once no tensor or array uses it any more.
        inbox = next((i for i, lent in enumerate(self._lent) if lent() is None), _INBOXES)
        begins = (world.rank * _INBOXES + inbox) * _INBOX_FLOATS
        first = -(-begins // (width * _LINE_FLOATS)) * _LINE_FLOATS  # A row that starts a line.
        *starts, end = accumulate(exchange.receive_counts.tolist(), initial=first)
        has_room = inbox < _INBOXES and end * width <= begins + _INBOX_FLOATS
        places = world.tell_each(starts if has_room else [_NO_ROOM] * world.size)
        if _NO_ROOM in places:
            return None
        memory = self._floats[: len(self._floats) // width * width].reshape(-1, width)
        self._lent[inbox] = weakref.ref(arriving := memory[first:end])
        counts = exchange.send_counts.tolist()
        parts = [slice(at, at + count) for at, count in zip(places, counts, strict=True)]
        return Delivery(memory, parts, arriving, world)

    def alltoall(self, rows: torch.Tensor, exchange: Exchange) -> torch.Tensor | None:
        if (delivery := self.begin(exchange, rows.shape[1])) is None:
            return None
        delivery.fill(rows)
        return delivery.finish()


def open_shared_memory(world: World) -> SharedMemory | str | None:
    """Collective. It, or what is wrong with it, or None unless one node has several ranks."""
    if world.size == 1 or world.spans_nodes():
        return None
    floats, problem = _map_together(world)
    if not problem:
        shared = SharedMemory(floats, world)
        try:
            trial.Sample(world).check_exchange(shared.alltoall, torch.device("cpu"))
        except ValueError as error:
            problem = str(error)
        if not (problem := world.first_problem(problem)):
            return shared
    return f"The ranks cannot share memory ({problem})"


def _map_together(world: World) -> tuple[Array, str | None]:
    """The memory has no name in /dev/shm, which may be small, and goes with the last rank."""
    name, path, problem = f"hpcrec-{uuid.uuid4().hex}", Path(), None
    size, floats = 4 * world.size * _INBOXES * _INBOX_FLOATS, np.empty(0, np.float32)
    with ExitStack() as stack:
        try:
            if world.is_root:
                stack.callback(os.close, own := os.memfd_create(name))
                os.ftruncate(own, size)
                path = Path(f"/proc/{os.getpid()}/fd/{own}")
        except (AttributeError, OSError) as error:  # Only Linux has it.
            problem = trial.first_line(error)
        path, name, problem = world.from_root(lambda: (path, name, problem))
        if problem:
            return floats, problem
        try:
            floats = _mapped(path, name, size)
        except OSError as error:
            problem = trial.first_line(error)
        return floats, world.first_problem(problem)  # By now all have opened it.


def _mapped(path: Path, name: str, size: int) -> Array:
    if name not in path.readlink().name:  # In a container, that number may be another process's.
        raise OSError("they cannot see each other's processes")
    with path.open("r+b") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), size), np.float32)
