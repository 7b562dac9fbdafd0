"""Tells the batch script why the job failed, so that it knows whether to requeue it.

The exit status cannot: launchers replace it. slurm/launch.sh describes the files.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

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
    names = (f"{kind.__module__}.{kind.__name__}" for kind in type(error).__mro__)
    return not _OF_THE_MACHINE.isdisjoint(names)


def note_failure(status: int, try_again: bool) -> None:
    """Only the job's first failure counts, as the others follow from it."""
    if path := _note("cause"):
        with suppress(OSError), path.open("x") as file:
            file.write(f"{'crash' if try_again else 'fault'} {status}\n")


@contextmanager
def noting_every_failure() -> Iterator[None]:
    """A rank that ends in here without a note was ended by MPI or a driver, and so has crashed."""
    path = _note("in_mpi")
    with suppress(OSError):
        if path:
            path.touch()
    try:
        yield
    finally:
        with suppress(OSError):
            if path:
                path.unlink()


def _note(name: str) -> Path | None:
    folder = os.environ.get("HPCREC_NOTES")
    return Path(folder, name) if folder else None
