"""Tries a channel at start-up against mpi4py, under a time limit, since NCCL can hang."""

import atexit
import threading
import time
from collections.abc import Callable

import numpy as np
import torch

from hpcrec.comm.world import Exchange, World

SECONDS = 120.0  # NCCL can take tens of seconds to connect a large job.
_POLL_SECONDS = 0.02
_PASSED, _RUNNING, _FAILED = range(3)
_WIDTH, _TERMS = 64, 4099  # A prime, so that the ranks' shares of a sum are uneven.


def attempt(work: Callable[[], object], world: World, share: float = 1.0) -> str | None:
    """Collective. What went wrong on any rank, within a share of the time limit.

    The work runs in a thread that is left behind if it hangs, so it must not use `world`.
    """
    problems: list[str] = []

    def run() -> None:
        try:
            work()
        except Exception as error:  # Drivers and libraries fail in many ways.
            problems.append(first_line(error.__cause__ or error))

    seconds = SECONDS * share
    deadline = time.monotonic() + seconds
    thread = threading.Thread(target=run, name="trial", daemon=True)
    thread.start()
    state = _RUNNING
    while state == _RUNNING:  # One rank's failure ends the wait of all.
        thread.join(_POLL_SECONDS)
        running = thread.is_alive()
        if running and time.monotonic() > deadline:
            problems.append(f"no answer in {seconds:g} seconds")
        state = world.largest(_FAILED if problems else _RUNNING if running else _PASSED)
    if thread.is_alive():
        # A thread that leaves torch's C++ while Python shuts down aborts the process.
        atexit.register(lambda: thread.join(max(0, deadline + 2 - time.monotonic())))
    return world.first_problem(f"rank {world.rank}: {problems[0]}" if problems else None)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


class Sample:
    """A small exchange and a sum, with mpi4py's results. Making one is collective."""

    def __init__(self, world: World) -> None:
        # NCCL connects two ranks at their first message, so every pair gets one.
        counts = 8 * (1 + (world.rank + 2 * np.arange(world.size)) % 3)
        # Whole numbers, whose sum is the same in any order.
        values = np.random.default_rng(world.rank).integers
        self._rows = values(1, 256, (counts.sum(), _WIDTH)).astype(np.float32)
        self._terms = values(1, 256, _TERMS).astype(np.float32)
        self._exchange = world.agree_on(counts)
        self._arrived = world.alltoall(self._rows, self._exchange)
        self._total = np.empty_like(self._terms)
        world.comm.Allreduce(self._terms, self._total)

    def check_exchange(
        self, send: Callable[[torch.Tensor, Exchange], torch.Tensor | None], target: torch.device
    ) -> None:
        arrived = send(torch.from_numpy(self._rows).to(target), self._exchange)
        if arrived is None or not np.array_equal(arrived.cpu().numpy(), self._arrived):
            raise ValueError("its exchange differs from mpi4py's")

    def check_sum(self, add: Callable[[torch.Tensor], object], target: torch.device) -> None:
        add(buffer := torch.from_numpy(self._terms).to(target, copy=True))
        if not np.array_equal(buffer.cpu().numpy(), self._total):
            raise ValueError("its sum differs from mpi4py's")
