"""--profile-dir: a torch profiler trace of a few steps on each rank, with the phases named."""

import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import torch

from hpcrec.comm.world import World
from hpcrec.errors import InputError
from hpcrec.storage.atomic import atomic_path
from hpcrec.storage.names import plain_name
from hpcrec.training.logs.progress import UNTIMED_STEPS, Step

_TRACED_STEPS = 10


def check_trace_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"--profile-dir {folder} cannot be written ({error.strerror}). Give another folder."
        ) from error


def traced(steps: Iterator[Step], count: int, folder: Path, world: World) -> Iterator[Step]:
    """Leaves out the first steps, if `count` allows: they compile kernels."""
    yield from islice(steps, min(UNTIMED_STEPS, max(0, count - _TRACED_STEPS)))
    with torch.profiler.profile() as profiler:
        world.meter.annotate = torch.profiler.record_function
        world.meter.take()  # The profiler's start and its export belong to no step.
        yield from islice(steps, _TRACED_STEPS)
        world.meter.annotate = None
    with (
        atomic_path(folder / f"rank_{world.rank}.pt.trace.json") as temporary,
        plain_name(folder) as name,
    ):
        profiler.export_chrome_trace(f"{name}/{temporary.name}")
    world.meter.take()
    yield from steps
