"""The ranks of a user's program, which start on first use."""

import atexit
import functools
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any

from hpcrec.comm.job import any_thread_may_call_mpi, mpi_job
from hpcrec.comm.launcher import launched_size
from hpcrec.comm.world import World
from hpcrec.errors import JobError, print_error


class Job:
    """The program's thread and one helper take turns, so collectives keep one order."""

    def __init__(self, world: World) -> None:
        self.world = world
        self._threaded = world.size == 1 or any_thread_may_call_mpi()
        self._helper = ThreadPoolExecutor(1, "hpcrec-lookahead")
        self._running: Future[None] | None = None

    def begin(self, call: str, flag: bool = False) -> bool:
        """Starts every collective call of the program. Returns whether any rank set the flag."""
        self.wait_for_helper()
        return self.agree(call, flag)

    def wait_for_helper(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            running.result()

    def agree(self, call: str, flag: bool = False) -> bool:
        """Ranks that make different calls would hang, or swap rows for gradients."""
        calls, flags = zip(*self.world.allgather((call, flag)), strict=True)
        for other, own in enumerate(calls):
            if own != calls[0]:
                raise JobError(
                    f"rank 0 is at {calls[0]}, but rank {other} is at {own}. All ranks must make "
                    "the same calls in the same order, so give them equally many batches. A batch "
                    "may be empty."
                )
        return any(flags)

    def meanwhile(self, work: Callable[[], None]) -> None:
        """Ends a call. The work goes on beside the program's own until the next `begin`."""
        if self._threaded:
            self._running = self._helper.submit(work)
        else:
            work()

    def afterwards(self, work: Callable[[], None]) -> None:
        """Work that may be left undone, and touches no cache and no rank. No call waits for it."""
        if self._threaded:
            self._helper.submit(work)


@functools.cache
def current_job() -> Job:
    if launched_size() == 1:
        return Job(World.alone())
    mpi = mpi_job()
    job = Job(mpi.__enter__())
    sys.excepthook = functools.partial(_fail, mpi)
    atexit.register(_leave, job, mpi)
    return job


def _fail(mpi: AbstractContextManager[World], *exception: Any) -> None:
    mpi.__exit__(*exception)  # It ends all ranks, which would otherwise wait for this one.
    # Unless the program has finalized MPI itself. Then each rank that fails reports.
    print_error("".join(traceback.format_exception(*exception)).rstrip())


def _leave(job: Job, mpi: AbstractContextManager[World]) -> None:
    try:
        if not sys.modules["mpi4py.MPI"].Is_finalized():  # By the program itself.
            job.begin("the end of the program")
    except Exception as error:
        mpi.__exit__(type(error), error, error.__traceback__)
    mpi.__exit__(None, None, None)


def rank() -> int:
    """This process's number among the ranks, from 0."""
    return current_job().world.rank


def world_size() -> int:
    """How many ranks the launcher started, or 1 without a launcher."""
    return current_job().world.size
