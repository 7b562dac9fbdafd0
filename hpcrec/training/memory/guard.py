"""Whether a job fits its nodes: at its start, and as its store grows."""

import logging
import math
import shutil
import socket
import time
from collections.abc import Callable
from pathlib import Path

from hpcrec.comm.world import World
from hpcrec.errors import InputError
from hpcrec.runtime.host_memory import available_bytes
from hpcrec.training.config import TrainConfig
from hpcrec.training.memory.footprint import Demand, footprint

logger = logging.getLogger(__name__)

_RESERVE_BYTES = 512 << 20
_SMALLEST_CULPRIT_BYTES = 256 << 20  # A smaller store is not why memory is short.
_SECONDS_BETWEEN_LOOKS = 0.5


def check_fit(config: TrainConfig, demand: Demand, on_gpu: bool, world: World) -> None:
    """Collective. Refuses what cannot fit, and warns of what may not."""
    host, store_dir = socket.gethostname(), config.cache.store_dir
    here = _ranks_on_this_node(world)
    fixed = footprint(config, demand, on_gpu).fixed_on_host[here].sum()
    used = footprint(config, demand, on_gpu, demand.rows_in_use(config))
    store, disk = used.store[here].sum(), used.disk[here].sum()
    memory, refusal, warning = available_bytes(), None, None
    if fixed > memory:
        refusal = (
            f"the cache and the model need {fixed / 1e9:,.1f} GB on {host}, which has "
            f"{memory / 1e9:,.1f} GB for this job. Lower --cache-ratio or the batch size, or ask "
            "for more memory or nodes. `hpcrec plan` gives the sizes."
        )
    elif fixed + store > memory:
        fix = "Lower --host-memory." if store_dir else "If it does, the run will need --store-dir."
        warning = _may_outgrow(fixed + store, memory, f"the memory of {host}", fix)
    elif store_dir and disk > (free := _free_bytes(store_dir)):
        warning = _may_outgrow(disk, free, f"{store_dir} on {host}", "Give a larger disk.")
    if refusal := world.first_problem(refusal):
        raise InputError(refusal)
    if warning := world.first_problem(warning):
        logger.warning(warning)


def _ranks_on_this_node(world: World) -> list[int]:
    hosts = world.allgather(socket.gethostname())
    return [rank for rank, host in enumerate(hosts) if host == socket.gethostname()]


def _may_outgrow(needed: float, free: float, place: str, fix: str) -> str:
    return (
        f"the rows in use may outgrow {place}. They could take "
        f"{needed / 1e9:,.1f} GB there, and {free / 1e9:,.1f} GB are free. {fix}"
    )


def _free_bytes(folder: Path) -> int:
    folder = folder.absolute()
    return shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free


class MemoryWatch:
    """Tells when a store in memory has left only just enough room to save it."""

    def __init__(self, store_bytes: Callable[[], int], saving_bytes: int, world: World) -> None:
        """Collective. A save takes `saving_bytes` on each rank, too suddenly to be watched."""
        self._store_bytes = store_bytes
        self._neighbours = len(_ranks_on_this_node(world))
        self._reserve = _RESERVE_BYTES + self._neighbours * saving_bytes
        self._looked_at = 0.0
        self._size = math.inf
        self._full = False

    def is_full(self) -> bool:
        if (now := time.monotonic()) - self._looked_at >= _SECONDS_BETWEEN_LOOKS:
            before, self._size, self._looked_at = self._size, self._store_bytes(), now
            if self._size > max(before, _SMALLEST_CULPRIT_BYTES):
                # The steps in flight still add rows.
                coming = 2 * self._neighbours * (self._size - before)
                self._full = available_bytes() < self._reserve + coming
        return self._full
