"""Starts Horovod beside mpi4py, if it works on every rank."""

import importlib.util
import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from hpcrec.comm import trial
from hpcrec.comm.job import any_thread_may_call_mpi
from hpcrec.comm.world import Exchange, World
from hpcrec.errors import JobError

_stopped_for: list[str] = []  # Horovod crashes if it is started again after a stop.


class Horovod(NamedTuple):
    """A started Horovod, and whether it takes tensors on the device."""

    api: Any
    takes_device_tensors: bool

    @property
    def name(self) -> str:
        return "horovod"

    def start_sum(self, buffer: torch.Tensor) -> Callable[[], object]:
        """On a GPU it follows the current stream's work so far, and the result, once called,
        holds back the default stream's later work."""
        handle = self.api.allreduce_async_(buffer, name="dense", op=self.api.Sum)
        return partial(self.api.synchronize, handle)

    def alltoall(self, rows: torch.Tensor, exchange: Exchange) -> torch.Tensor:
        """On a GPU the host waits for the stream, as Horovod does when it allocates a result."""
        handle = self.api.alltoall_async(rows, exchange.send_counts.tolist(), name="rows")
        arrived: torch.Tensor = self.api.synchronize(handle)[0]
        return arrived


def load_horovod(world: World, nccl_works: bool) -> Horovod | str:
    """Collective. Horovod, not yet started, or what is wrong with it.

    Horovod cannot break off a hung NCCL, so it gets GPU tensors only where torch's has worked.
    """
    api, problem = None, None
    if importlib.util.find_spec("horovod") is None:
        problem = "Horovod is not installed"
    else:
        try:
            api = _load()
        except Exception as error:  # A build for another torch fails in many ways.
            problem = f"Horovod is installed but cannot be used: {error}"
    if problem := world.first_problem(problem):
        return problem
    assert api is not None
    return Horovod(api, all(world.allgather(nccl_works and bool(api.nccl_built()))))


def start_horovod(
    horovod: Horovod, world: World, target: torch.device, carries_rows: bool
) -> str | None:
    """Collective. Starts and tries it. If that fails, stops it and says why."""
    if _stopped_for:
        return _stopped_for[0]
    if horovod.takes_device_tensors:
        # The stream then waits for NCCL, and the host only for the cycle that queues it.
        os.environ.setdefault("HOROVOD_ENABLE_ASYNC_COMPLETION", "1")
        os.environ.setdefault("HOROVOD_CYCLE_TIME", "0.1")  # With 0 its thread takes a whole core.
    elif world.size == 1 or (target.type == "cpu" and not carries_rows):
        # Its thread would look for work every millisecond, on the rank's own core.
        os.environ.setdefault("HOROVOD_CYCLE_TIME", "5")
    horovod.api.init(comm=world.comm.Dup())
    sample = trial.Sample(world)
    place = target if horovod.takes_device_tensors else torch.device("cpu")

    def check() -> None:
        sample.check_sum(lambda buffer: horovod.start_sum(buffer)(), place)
        if carries_rows:
            sample.check_exchange(horovod.alltoall, place)

    def stop() -> None:
        horovod.api.shutdown()
        torch.zeros(1, device=place).cpu()  # A hung sum would hold up the default stream.

    if (cause := trial.attempt(check, world)) is None:
        return None
    problem = f"Horovod failed its start-up check ({cause})"
    _stopped_for.append(problem)
    if trial.attempt(stop, world, share=0.5):
        instead = "nccl" if horovod.takes_device_tensors else "mpi"
        rows = f" --row-transport {instead}" if carries_rows else ""
        raise JobError(f"{problem} and cannot be stopped. Give --dense-backend {instead}{rows}.")
    return problem


def _load() -> Any:
    if not any_thread_may_call_mpi():
        raise ImportError("this MPI lacks MPI_THREAD_MULTIPLE")
    os.environ["HOROVOD_FUSION_THRESHOLD"] = "0"  # Fusion would order sums by timing.
    os.environ.setdefault("HOROVOD_STALL_SHUTDOWN_TIME_SECONDS", "1800")
    import horovod.torch as hvd

    if not hasattr(hvd, "init"):  # Horovod hides a failure to load its extension.
        raise ImportError("its PyTorch extension does not load")
    if not hvd.mpi_built():
        raise ImportError("it was built without MPI")
    return hvd
