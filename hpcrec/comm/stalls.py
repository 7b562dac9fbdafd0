"""Ends a job in which no rank makes progress, and says which rank the others are waiting for."""

import faulthandler
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hpcrec.comm.job import SPEAKER_SECONDS, any_thread_may_call_mpi, end_job
from hpcrec.comm.world import World
from hpcrec.runtime.workers import holdup

if TYPE_CHECKING:
    from mpi4py import MPI

_POLL_SECONDS = 0.5
_ROLL_CALL_SECONDS = 3
_STACKS_SHOWN, _FRAMES_SHOWN = 2, 8
_STANDARD_ERROR = 2
_CALL, _ANSWER = 1, 2


class _Status(NamedTuple):
    rank: int
    host: str
    phase: str
    idle_seconds: float
    waits_for_others: bool
    stack: str


@contextmanager
def watching_for_stalls(world: World, timeout: float) -> Iterator[None]:
    """Collective. A timeout of 0 watches nothing."""
    if not timeout or not any_thread_may_call_mpi():
        yield
        return
    watch = _Watch(world, timeout)
    world.meter.beat()
    thread = threading.Thread(target=watch.run, name="stalls", daemon=True)
    thread.start()
    try:
        yield
    finally:
        watch.ended.set()
        thread.join()


class _Watch:
    """A stalled rank calls the roll. A stopped or cut-off rank does not answer."""

    def __init__(self, world: World, timeout: float) -> None:
        self.ended = threading.Event()
        self._world = world
        self._timeout = timeout
        self._comm = world.comm.Dup()
        self._sending: list[MPI.Request] = []

    def run(self) -> None:
        while self._answer_for(_POLL_SECONDS):
            if self._stalled() and (answers := self._roll_call()):
                if self._world.rank != min(answers):
                    self._answer_for(SPEAKER_SECONDS)
                if self._stalled():
                    report = _report(answers, self._timeout, self._world.size)
                    end_job(report, status=1, try_again=True)
        faulthandler.cancel_dump_traceback_later()

    def _stalled(self) -> bool:
        return not self.ended.is_set() and self._world.meter.idle_seconds > self._timeout

    def _answer_for(self, seconds: float) -> bool:
        """False once the watch has ended."""
        for _ in range(round(seconds / _POLL_SECONDS)):
            # Fires only if a hung call holds the GIL, which stops this thread too.
            faulthandler.dump_traceback_later(self._timeout, file=_STANDARD_ERROR)
            if self.ended.wait(_POLL_SECONDS):
                return False
            _enter_cuda()
            for caller in self._received(_CALL):
                self._sending.append(self._comm.isend(_own_status(self._world), caller, _ANSWER))
            self._sending = [request for request in self._sending if not request.Test()]
        return True

    def _roll_call(self) -> dict[int, _Status] | None:
        """None if some rank is only busy, as one that saves may be for long."""
        world = self._world
        self._sending += [self._comm.isend(world.rank, rank, _CALL) for rank in range(world.size)]
        self._answer_for(_ROLL_CALL_SECONDS)
        answers = {status.rank: status for status in self._received(_ANSWER)}
        answers[world.rank] = _own_status(world)
        busy = any(status.idle_seconds < self._timeout / 2 for status in answers.values())
        return None if busy else answers

    def _received(self, tag: int) -> Iterator[Any]:
        self._comm.iprobe(tag=tag)  # The first probe may only move messages along.
        while message := self._comm.improbe(tag=tag):
            yield message.recv()


def _enter_cuda() -> None:
    """A CUDA-aware MPI may go on with a GPU's transfer in any thread that calls it."""
    cuda = sys.modules.get("torch.cuda")  # Which another thread may be importing.
    if cuda and hasattr(cuda, "set_device") and cuda.is_initialized():
        cuda.set_device(0)


def _own_status(world: World) -> _Status:
    from mpi4py import MPI

    stacks, main = sys._current_frames(), threading.main_thread().ident or 0
    frames = traceback.extract_stack(stacks.get(holdup(main), stacks[main]))
    phase = world.meter.current_phase
    waits = phase in ("exchange", "allreduce") or Path(frames[-1].filename).name == "world.py"
    stack = "".join(traceback.format_list(frames[-_FRAMES_SHOWN:]))
    host = MPI.Get_processor_name()
    return _Status(world.rank, host, phase, world.meter.idle_seconds, waits, stack)


def _report(answers: dict[int, _Status], timeout: float, ranks: int) -> str:
    lines = [
        f"hpcrec: error: no progress for {timeout:g} seconds. Check the node, disks and network "
        "of the ranks below, or raise --stall-timeout. The same command resumes the run."
    ]
    lines += [f"Rank {rank} does not answer." for rank in range(ranks) if rank not in answers]
    stuck = [status for _, status in sorted(answers.items()) if not status.waits_for_others]
    for status in stuck[:_STACKS_SHOWN] or [answers[min(answers)]]:
        doing = "waits" if status.waits_for_others else "is stuck"
        lines.append(f"Rank {status.rank} on {status.host} {doing} in phase {status.phase}:")
        lines.append(status.stack.rstrip())
    return "\n".join(lines)
