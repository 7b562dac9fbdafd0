"""Collective work on a thread of its own, which runs beside training for many steps."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from hpcrec.comm.job import any_thread_may_call_mpi
from hpcrec.comm.world import World
from hpcrec.runtime.meter import Meter

T = TypeVar("T")

_SHORTEST_NAP, _LONGEST_NAP = 0.0002, 0.02
_BEAT_SECONDS = 0.2
_ABANDONING_SECONDS = 2


class _PatientWorld(World):
    """Sleeps until all ranks have come. A thread that waits in MPI would take a core."""

    def allgather(self, value: T) -> list[T]:
        self._meet()
        return super().allgather(value)

    def from_root(self, compute: Callable[[], T]) -> T:
        results = [compute()] if self.is_root else []
        self._meet()
        return super().from_root(results.pop)

    def _meet(self) -> None:
        if self.size > 1:
            request, nap = self.comm.Ibarrier(), _SHORTEST_NAP
            while not request.Test():
                time.sleep(nap := min(2 * nap, _LONGEST_NAP))


@contextmanager
def background_world(world: World) -> Iterator[World | None]:
    """Collective. The same ranks on another communicator, or None if this MPI forbids threads."""
    if world.size == 1:
        yield World.alone()
    elif any(world.allgather(not any_thread_may_call_mpi())):
        yield None
    else:
        yield (own := _PatientWorld(world.comm.Dup()))
        own.comm.Free()  # Not after a failure, when a thread may still be waiting on it.


class BackgroundJob:
    """Runs `work`, which uses a `background_world`. `release` lets go of what it holds."""

    def __init__(
        self, name: str, work: Callable[[], None], release: Callable[[], None], world: World
    ) -> None:
        self.failure: BaseException | None = None
        self._release, self._world = release, world
        self._thread = threading.Thread(target=self._run, args=(work,), name=name, daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def result(self, beat: Callable[[], None]) -> None:
        """Waits for the end, and passes the work's beats on to the watch for stalls."""
        while self.is_running:
            self._thread.join(_BEAT_SECONDS)
            if self._world.meter.idle_seconds < 2 * _BEAT_SECONDS:
                beat()
        if self.failure:
            raise self.failure

    def abandon(self) -> None:
        """After another failure. The work gets a moment to end, as it may be worth keeping."""
        try:
            self._thread.join(_ABANDONING_SECONDS)
        finally:
            self._release()

    def _run(self, work: Callable[[], None]) -> None:
        self._world.meter = Meter()  # A meter takes beats only from the thread that made it.
        try:
            work()
        except BaseException as error:
            self.failure = error
        finally:
            self._release()
