"""Builds a rank's share of the embedding tables from the settings. All of it is collective."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from hpcrec.arrays import Array
from hpcrec.comm.transport import RowTransport
from hpcrec.comm.world import World
from hpcrec.embedding.builder import open_engine
from hpcrec.embedding.cache.eviction import KNOWN_KEYS_PER_SLOT
from hpcrec.embedding.cache.policies import POLICIES
from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.engine import EmbeddingEngine
from hpcrec.embedding.kernels.choice import choose_kernels
from hpcrec.embedding.table import Table, replicating
from hpcrec.runtime.device import Device
from hpcrec.training.config import TrainConfig
from hpcrec.training.setup.machine import host_threads
from hpcrec.training.training_plan import Start
from hpcrec.training.warm_start.weights import Initial

logger = logging.getLogger(__name__)


@contextmanager
def open_tables(
    config: TrainConfig,
    tables: Sequence[Table],
    seed: int,
    most_frequent: Callable[[int], tuple[Array, Array]],
    start: Start,
    transport: RowTransport,
    world: World,
    device: Device,
) -> Iterator[tuple[EmbeddingEngine, dict[str, int | str]]]:
    """Also gives the choices that were made, under their names in the summary.

    `most_frequent` gives up to so many keys with their counts, each on any one rank.
    """
    cache, settings = config.cache, config.tables
    optimizer, width = config.optimizer, config.model.row_width
    layout = RowLayout(width, optimizer.kind, optimizer.eps, weight_decay=optimizer.decay)
    kernels = choose_kernels(config.device.kernels, layout, device.target, world, logger.info)
    threads = host_threads(config.device, world)
    with open_engine(
        replicating(tables, settings.replicate_below),
        layout,
        cache,
        seed,
        kernels,
        transport,
        world,
        device,
        sharding=settings.sharding,
        batch=config.step_batch(world.size),
        store_precision=settings.store_precision,
        threads=threads,
    ) as engine:
        if isinstance(start, Initial):
            engine.restore(start.rows(tables, optimizer.kind, world))
        elif start is not None:
            engine.restore(start.rows(world), start.row_counts())
        if not cache.no_cache and (cache.warmup_ratio or POLICIES[cache.eviction].needs_counts):
            slots = cache.total_slots(sum(table.rows for table in tables))
            engine.warm_up(*most_frequent(KNOWN_KEYS_PER_SLOT * slots))
        yield (
            engine,
            {"host_threads": threads, "kernels": kernels.name, "sharding": settings.sharding},
        )
