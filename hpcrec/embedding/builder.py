"""Builds a rank's engine from a list of tables."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import numpy as np

from hpcrec.arrays import Array
from hpcrec.comm.transport import RowTransport
from hpcrec.comm.world import World
from hpcrec.embedding.cache.device_rows import DeviceRows
from hpcrec.embedding.config import (
    LEAST_HOST_MEMORY,
    CacheConfig,
    RowLayout,
    Sharding,
    StorePrecision,
)
from hpcrec.embedding.engine import EmbeddingEngine
from hpcrec.embedding.group import RowGroup
from hpcrec.embedding.initializer import RowInitializer
from hpcrec.embedding.kernels.interface import RowKernels
from hpcrec.embedding.placement import Placement
from hpcrec.embedding.replicated import ReplicatedRows
from hpcrec.embedding.sharding import ColumnSlices, WholeRows
from hpcrec.embedding.stores.file import FileStore
from hpcrec.embedding.stores.host import HostStore
from hpcrec.embedding.stores.store import Store
from hpcrec.embedding.table import Table
from hpcrec.runtime.device import Device
from hpcrec.runtime.workers import Workers


@contextmanager
def open_engine(
    tables: Sequence[Table],
    layout: RowLayout,
    cache: CacheConfig,
    seed: int,
    kernels: RowKernels,
    transport: RowTransport,
    world: World,
    device: Device,
    *,
    sharding: Sharding = "row",
    batch: int = 1024,
    store_precision: StorePrecision = "fp32",
    threads: int = 1,
) -> Iterator[EmbeddingEngine]:
    """Lookups are as wide as `layout`. The global `batch` only steers table-wise sharding."""
    tables = tables or [Table(1, layout.width)]  # Lookups of no keys still need a group.
    placement = Placement(tables, sharding, world.size, batch)
    placement.check(layout.optimizer)
    held = {width: int(placement.held_rows(width)[world.rank]) for width in placement.widths}
    floats = max(1, sum(width * rows for width, rows in held.items()))
    kind = ColumnSlices if placement.by_column else WholeRows
    with ExitStack() as stack:
        groups, workers = [], Workers(threads, has_store=not cache.no_cache)
        for width, slots in placement.slots(cache).items():
            shards = kind(replace(layout, width=width), placement)
            first = RowInitializer.of(tables, shards.held, seed, shards.first_column(world.rank))
            memory = cache.file_store_memory * width * held[width] // floats
            store = _open_store(cache, shards.held, memory, held[width], store_precision, threads)
            stack.enter_context(closing(store))
            own, sizes = int(slots[world.rank]), _sizes(tables, width, replicated=False)
            rows = DeviceRows(
                own, sizes, cache, first, store, kernels, workers, device, world.meter
            )
            groups.append(RowGroup(rows, shards, transport, workers, world, device))
        replicas = []
        for width in sorted({table.width for table in tables if table.replicated}):
            sizes = _sizes(tables, width, replicated=True)
            first = RowInitializer.of(tables, replace(layout, width=width), seed)
            replicas.append(ReplicatedRows(sizes, first, kernels, world, device))
        stack.enter_context(world.communicator_for(workers.routing))
        stack.enter_context(closing(workers))
        workers.routing.submit(device.enter_thread)
        yield EmbeddingEngine(tables, layout, groups, replicas, kernels, workers, world, device)


def _sizes(tables: Sequence[Table], width: int, replicated: bool) -> Array:
    """Each table's rows, or 0 if it is of another kind."""
    return np.array([t.rows * ((t.width, t.replicated) == (width, replicated)) for t in tables])


def _open_store(
    cache: CacheConfig,
    layout: RowLayout,
    memory: int,
    rows: int,
    precision: StorePrecision,
    cpus: int,
) -> Store:
    threads = max(1, cpus // 3)  # The reader takes as many, and the other threads the rest.
    if cache.store_dir is None or cache.no_cache:
        return HostStore(layout, precision, threads, holds_up_steps=cpus == 1)
    memory = max(memory, LEAST_HOST_MEMORY)
    return FileStore(layout, cache.store_dir, memory, rows, precision, threads)
