"""Starts Horovod beside mpi4py, if it works on every rank."""

import importlib.util
import os
from typing import Any, NamedTuple

from hpcrec.comm.job import any_thread_may_call_mpi
from hpcrec.comm.world import World


class Horovod(NamedTuple):
    api: Any
    takes_device_tensors: bool


def start_horovod(
    world: World, on_host: bool, carries_rows: bool, gpus_are_shared: bool
) -> Horovod | str:
    """Collective. Horovod, or what is wrong with it."""
    if on_host and not carries_rows:
        # Its thread would look for work every millisecond, on the rank's own core.
        os.environ.setdefault("HOROVOD_CYCLE_TIME", "5")
    if carries_rows and not on_host:
        # The stream then waits for NCCL, in place of the host.
        os.environ.setdefault("HOROVOD_ENABLE_ASYNC_COMPLETION", "1")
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
    api.init(comm=world.comm.Dup())
    # NCCL refuses two ranks on one GPU.
    return Horovod(api, bool(api.nccl_built()) and not gpus_are_shared)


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
