"""Sums one flat buffer of dense gradients over the ranks, with Horovod or mpi4py."""

import importlib.util
import os
from collections.abc import Callable
from typing import Protocol

import torch
from mpi4py import MPI

from hpcrec.comm.launcher import gpus_may_be_shared
from hpcrec.comm.world import World
from hpcrec.errors import InputError

Wait = Callable[[], object]


class Allreduce(Protocol):
    name: str

    def start(self, buffer: torch.Tensor) -> Wait:
        """Starts summing in place. The buffer holds the sum once the result has been called."""


class _MpiAllreduce:
    name = "mpi"

    def __init__(self, world: World) -> None:
        self._world = world

    def start(self, buffer: torch.Tensor) -> Wait:
        def wait() -> None:
            # Blocking, because MPI promises a repeatable order of sums for this form.
            staged = buffer.cpu()
            for piece in staged.split(self._world.max_message_bytes // staged.element_size()):
                self._world.comm.Allreduce(MPI.IN_PLACE, piece.numpy())
            buffer.copy_(staged)

        return wait


class _HorovodAllreduce:
    name = "horovod"

    def __init__(self, world: World) -> None:
        if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
            raise ImportError("this MPI lacks MPI_THREAD_MULTIPLE")
        os.environ["HOROVOD_FUSION_THRESHOLD"] = "0"  # Fusion would order sums by timing.
        os.environ.setdefault("HOROVOD_STALL_SHUTDOWN_TIME_SECONDS", "1800")
        import horovod.torch as hvd

        if not hasattr(hvd, "init"):  # Horovod hides a failure to load its extension.
            raise ImportError("its PyTorch extension does not load")
        if not hvd.mpi_built():
            raise ImportError("it was built without MPI")
        self._hvd = hvd
        # NCCL refuses two ranks on one GPU.
        self._takes_device_tensors = bool(hvd.nccl_built()) and not gpus_may_be_shared()
        self._world = world

    def connect(self) -> None:
        self._hvd.init(comm=self._world.comm.Dup())

    def start(self, buffer: torch.Tensor) -> Wait:
        staged = buffer if self._takes_device_tensors else buffer.cpu()
        handle = self._hvd.allreduce_async_(staged, name="dense", op=self._hvd.Sum)
        return lambda: buffer.copy_(self._hvd.synchronize(handle))


def open_allreduce(backend: str | None, world: World, say: Callable[[str], None]) -> Allreduce:
    """The backend asked for. With none, Horovod if it works on every rank, else mpi4py."""
    if backend == "mpi":
        return _MpiAllreduce(world)
    horovod, problem = None, None
    if importlib.util.find_spec("horovod") is None:
        problem = "Horovod is not installed"
    else:
        try:
            horovod = _HorovodAllreduce(world)
        except Exception as error:  # A build for another torch fails in many ways.
            problem = f"Horovod is installed but cannot be used: {error}"
    problem = next(filter(None, world.allgather(problem)), None)
    if horovod is not None and problem is None:
        horovod.connect()
        return horovod
    if backend == "horovod":
        raise InputError(f"{problem}. Build it with `make install`, or use --dense-backend mpi.")
    say(f"{problem}. Dense gradients go over mpi4py instead; `make install` builds Horovod.")
    return _MpiAllreduce(world)
