"""What each rank needs, in bytes, worked out from the settings alone."""

import math
from dataclasses import dataclass

import numpy as np

from hpcrec.arrays import Array
from hpcrec.batch import sample_dtype
from hpcrec.data.order import WINDOW_ROWS
from hpcrec.embedding.config import DEFAULT_HOST_MEMORY, RowLayout
from hpcrec.embedding.placement import Placement
from hpcrec.embedding.table import replicating
from hpcrec.models.factory import ModelFactory
from hpcrec.schema import Schema
from hpcrec.tasks.click import features_of
from hpcrec.tasks.feature_tables import FeatureTables
from hpcrec.training.config import TrainConfig

_PROGRAM = 560e6  # The libraries, the compiled kernels and the reader.
_CUDA_ON_HOST, _CUDA_ON_DEVICE = 2e9, 1e9  # Assumed, not measured.
_PER_SLOT, _PER_STORED_ROW, _PER_RESIDENT_ROW = 80, 16, 50
_PER_COUNTED_SLOT = 300
_FRAGMENTATION = 1.5
_DENSE_STATES = {"sgd": 0, "adagrad": 1, "adam": 2, "adamw": 2}


@dataclass(frozen=True)
class Footprint:
    """Arrays have an entry for each rank."""

    cache: Array
    model: float  # The dense weights, their gradients and state, and a step's activations.
    bookkeeping: Array
    store: Array  # Its part in host memory.
    disk: Array
    checkpoint: Array
    reading: float
    counting: float  # On rank 0 alone, before the first step.
    on_gpu: bool

    @property
    def device(self) -> Array:
        return (self.cache + self.model + _CUDA_ON_DEVICE) * self.on_gpu

    @property
    def fixed_on_host(self) -> Array:
        return self.bookkeeping + (0 if self.on_gpu else self.cache + self.model)

    @property
    def host(self) -> Array:
        program = _PROGRAM + _CUDA_ON_HOST * self.on_gpu
        return program + self.fixed_on_host + self.reading + self.store


def placed_tables(
    config: TrainConfig, schema: Schema, ranks: int
) -> tuple[FeatureTables, Placement]:
    features = FeatureTables(schema, config.model.embedding_dim, config.tables)
    tables = replicating(features.tables, config.tables.replicate_below)
    placement = Placement(tables, config.tables.sharding, ranks, config.step_batch(ranks))
    placement.check(config.optimizer.kind)
    return features, placement


def footprint(
    config: TrainConfig,
    schema: Schema,
    ranks: int,
    on_gpu: bool,
    rows_in_use: Array | None = None,
    samples: float = math.inf,
) -> Footprint:
    """Each table's `rows_in_use` (by default all), and an epoch's `samples`, are over all ranks."""
    features, placement = placed_tables(config, schema, ranks)
    cache, copies = config.cache, ranks if placement.by_column else 1
    cached, bookkeeping, store, disk, saved, counted = np.zeros((6, ranks))
    for width, slots in placement.slots(cache).items():
        layout = RowLayout(placement.held_width(width), config.optimizer.kind)
        record = 4 * layout.stored_words(config.tables.store_precision)
        used = placement.held_rows(width, rows_in_use).astype(np.float64)
        stored = used * (used > slots)
        # The host maps pages on first use.
        cached += 4.0 * layout.columns * (slots if on_gpu else np.minimum(slots, used))
        bookkeeping += _PER_RESIDENT_ROW * used if cache.no_cache else _PER_SLOT * slots
        store += stored * (record + _PER_STORED_ROW)
        disk += stored * (record * 4 / 3 + 3 * _PER_STORED_ROW)
        saved += used / copies * (4 * RowLayout(width, layout.optimizer).columns + 8)
        counted += np.minimum(slots, used) / copies
    kept = (cache.host_memory or DEFAULT_HOST_MEMORY) if cache.store_dir else math.inf
    weights, activations = _dense_floats(config, schema, features, ranks, samples)
    states = _DENSE_STATES[config.optimizer.dense_kind]
    window = min(samples, WINDOW_ROWS) / ranks if config.reader.shuffle_batches else 0
    return Footprint(
        cache=cached,
        model=4 * (weights * (states + 3) + _FRAGMENTATION * activations),
        bookkeeping=bookkeeping,
        store=np.minimum(store, kept),
        disk=disk * (store > kept),
        checkpoint=saved + 4 * weights * (states + 1) / ranks,
        reading=2 * window * sample_dtype(schema).itemsize,
        counting=0 if cache.no_cache else _PER_COUNTED_SLOT * counted.sum(),
        on_gpu=on_gpu,
    )


def _dense_floats(
    config: TrainConfig, schema: Schema, features: FeatureTables, ranks: int, samples: float
) -> tuple[int, int]:
    """In all weights, and in a rank's activations and their gradients."""
    dimension, count = features.dimension, features.features
    weights, activations = config.model.floats(len(schema.dense), count) or ModelFactory(
        config.model
    ).floats(features_of(schema, dimension))
    weights += dimension * sum(t.width for t in features.tables[:count] if t.width < dimension)
    batch, step = (
        math.ceil(min(size, samples) / ranks)
        for size in (config.reader.global_batch(ranks), config.step_batch(ranks))
    )
    # The model counts one row for each feature of a batch. A step expands one for each key.
    keys = int(sum(table.ids_per_sample for table in features.tables))
    return weights, batch * activations + 3 * dimension * (step * keys - batch * count)
