"""Rows between the CPU ranks of one node, which write them straight into each other's memory.

MPI would copy them once more, through the kernel. Here it only says where, and when they are there.
"""

import mmap
import os
import uuid
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.comm import trial
from hpcrec.comm.world import Exchange, World

_INBOXES = 3  # Of each rank. Rows take one for each width, and so do gradients.
_INBOX_FLOATS = 8 << 20  # Only pages that have been written take memory.
_BYTES = 4 * _INBOXES * _INBOX_FLOATS
_NO_ROOM = -1


class Delivery(NamedTuple):
    """An exchange that has begun. Each rank fills the `parts`, one for each rank, and finishes."""

    parts: list[Array]
    arriving: Array
    world: World

    def fill(self, rows: torch.Tensor) -> None:
        """Takes them grouped by destination."""
        left = rows.numpy()
        for part in self.parts:
            part[:], left = left[: len(part)], left[len(part) :]

    def finish(self) -> torch.Tensor:
        """This rank's rows, grouped by source."""
        self.world.barrier()
        return torch.from_numpy(self.arriving)


class SharedMemory:
    name = "shared"

    def __init__(self, memories: list[Array], world: World) -> None:
        """Takes the inboxes of every rank, as flat floats."""
        self._memories, self._world = memories, world
        self._lent: list[Callable[[], object]] = [lambda: None] * _INBOXES

    def begin(self, exchange: Exchange, width: int) -> Delivery | None:
        """Collective. None on all ranks if any has no room. Otherwise all must finish it."""
        world, starts, end = self._world, [], 0
        for count in exchange.receive_counts.tolist():
            starts.append(end)
            end += count * width
        # An inbox is free once no tensor or array uses it any more.
        inbox = next((i for i, lent in enumerate(self._lent) if lent() is None), None)
        if inbox is None or end > _INBOX_FLOATS:
            world.tell_each([_NO_ROOM] * world.size)
            return None
        first = inbox * _INBOX_FLOATS
        places = world.tell_each([first + start for start in starts])
        if _NO_ROOM in places:
            return None
        arriving = self._memories[world.rank][first : first + end].reshape(-1, width)
        self._lent[inbox] = weakref.ref(arriving)
        targets = zip(self._memories, places, exchange.send_counts.tolist(), strict=True)
        parts = [memory[at : at + rows * width].reshape(-1, width) for memory, at, rows in targets]
        return Delivery(parts, arriving, world)

    def alltoall(self, rows: torch.Tensor, exchange: Exchange) -> torch.Tensor | None:
        if (delivery := self.begin(exchange, rows.shape[1])) is None:
            return None
        delivery.fill(rows)
        return delivery.finish()


def open_shared_memory(world: World) -> SharedMemory | str | None:
    """Collective. It, or what is wrong with it, or None unless one node has several ranks."""
    if world.size == 1 or world.spans_nodes():
        return None
    memories, problem = _map_all(world)
    if not problem:
        shared = SharedMemory(memories, world)
        try:
            trial.Sample(world).check_exchange(shared.alltoall, torch.device("cpu"))
        except ValueError as error:
            problem = str(error)
        if not (problem := world.first_problem(problem)):
            return shared
    return f"The ranks cannot share memory ({problem})"


def _map_all(world: World) -> tuple[list[Array], str | None]:
    """The memory has no name in /dev/shm, which may be small, and goes with the last rank."""
    name, path, memories, problem = f"hpcrec-{uuid.uuid4().hex}", Path(), [], None
    with ExitStack() as stack:
        try:
            stack.callback(os.close, own := os.memfd_create(name))
            os.ftruncate(own, _BYTES)
            path = Path(f"/proc/{os.getpid()}/fd/{own}")
        except (AttributeError, OSError) as error:  # Only Linux has it.
            problem = trial.first_line(error)
        if problem := world.first_problem(problem):
            return [], problem
        try:
            memories = [_mapped(*each) for each in world.allgather((path, name))]
        except OSError as error:
            problem = trial.first_line(error)
        return memories, world.first_problem(problem)  # By now all have opened this rank's.


def _mapped(path: Path, name: str) -> Array:
    if name not in path.readlink().name:  # In a container, that number may be another process's.
        raise OSError("they cannot see each other's processes")
    with path.open("r+b") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), _BYTES), np.float32)
