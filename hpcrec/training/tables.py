"""Builds a rank's share of the embedding tables from the settings. All of it is collective."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from hpcrec.checkpoints.shelf import Checkpoint
from hpcrec.comm.transport import RowTransport
from hpcrec.comm.world import World
from hpcrec.data.dataset import Dataset
from hpcrec.device import Device
from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.engine import EmbeddingEngine
from hpcrec.embedding.eviction import KNOWN_KEYS_PER_SLOT
from hpcrec.embedding.kernel_choice import choose_kernels
from hpcrec.embedding.keys import deduplicate
from hpcrec.embedding.opening import open_engine
from hpcrec.tasks.feature_tables import FeatureTables
from hpcrec.training.config import TrainConfig


@contextmanager
def open_tables(
    config: TrainConfig,
    dataset: Dataset,
    start: Checkpoint | None,
    transport: RowTransport,
    world: World,
    device: Device,
    say: Callable[[str], None],
) -> Iterator[tuple[EmbeddingEngine, dict[str, int | str]]]:
    """Also gives the choices that were made, under their names in the summary."""
    cache, settings = config.cache, config.tables
    optimizer, width = config.optimizer, config.model.embedding_dim
    layout = RowLayout(width, optimizer.kind, optimizer.eps, weight_decay=optimizer.decay)
    features = FeatureTables(dataset.schema, layout.width, settings)
    kernels = choose_kernels(config.device.kernels, layout, device.target, world, say)
    with open_engine(
        features.tables,
        layout,
        cache,
        config.run.seed,
        kernels,
        transport,
        world,
        device,
        sharding=settings.sharding,
        batch=config.step_batch(world.size),
        store_precision=settings.store_precision,
    ) as engine:
        if start is not None:
            engine.restore(start.rows(world))
        if not cache.no_cache and (cache.warmup_ratio or cache.eviction == "dataset"):
            _warm_up(engine, features, dataset, cache.total_slots(features.rows))
        yield engine, {"kernels": kernels.name, "sharding": settings.sharding}


def _warm_up(
    engine: EmbeddingEngine, features: FeatureTables, dataset: Dataset, slots: int
) -> None:
    tables, ids, counts = dataset.most_frequent(KNOWN_KEYS_PER_SLOT * slots)
    keys, sources = features.keys_of_features(tables, ids)
    if features.split:  # Several ids then share a key.
        keys, inverse = deduplicate(keys)
        counts = np.bincount(inverse, counts[sources], len(keys)).astype(np.int64)
    engine.warm_up(keys, counts)
