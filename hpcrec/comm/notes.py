"""Tells the batch script why the job failed, so that it knows whether to requeue it.

The exit status cannot: launchers replace it. slurm/launch.sh describes the files.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Taken out of the environment, since the jobs that this process starts are not the batch script's.
_FOLDER = os.environ.pop("HPCREC_NOTES", None)
# Errors of the network or a GPU. By name, since their packages are slow to import or optional.
_OF_THE_MACHINE = {
    "hpcrec.comm.job.LostContact",
    "mpi4py.MPI.Exception",
    "horovod.common.exceptions.HorovodInternalError",
    "torch.distributed.DistError",
    "torch.AcceleratorError",
}


def may_not_recur(error: BaseException) -> bool:
    """Whether the same command might get further on another try."""
    if "device-side assert" in str(error):  # A GPU's IndexError: the model is at fault.
        return False
    names = (f"{kind.__module__}.{kind.__name__}" for kind in type(error).__mro__)
    return not _OF_THE_MACHINE.isdisjoint(names)


def note_failure(status: int, try_again: bool) -> None:
    """Only the job's first failure counts, as the others follow from it."""
    if _FOLDER:
        with suppress(OSError), Path(_FOLDER, "cause").open("x") as file:
            file.write(f"{'crash' if try_again else 'fault'} {status}\n")


@contextmanager
def noting_every_failure() -> Iterator[None]:
    """A rank that ends in here without a note was ended by MPI or a driver, and so has crashed."""
    if not _FOLDER:
        yield
        return
    mark = Path(_FOLDER, "in_mpi")
    with suppress(OSError):
        mark.touch()
    try:
        yield
    finally:
        with suppress(OSError):
            mark.unlink()
