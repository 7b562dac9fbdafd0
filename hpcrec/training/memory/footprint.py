"""What each rank needs, in bytes, worked out from the settings alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.placement import Placement
from hpcrec.embedding.table import Table, replicating
from hpcrec.training.config import TrainConfig

_PROGRAM = 560e6  # The libraries, the compiled kernels and the reader.
_CUDA_ON_HOST, CUDA_ON_DEVICE = 2e9, 1e9  # Assumed, not measured.
PER_SLOT, _PER_STORED_ROW, _PER_RESIDENT_ROW = 80, 16, 50
_FRAGMENTATION = 1.5
_REPLICA_GRADIENTS = 3  # Buffers of that size.
_DENSE_STATES = {"sgd": 0, "adagrad": 1, "adam": 2, "adamw": 2}


@dataclass(frozen=True)
class Demand:
    """What a task asks of the ranks, whatever the cache's size."""

    placement: Placement
    weights: int  # Floats in the dense layers.
    activations: int  # Floats in a rank's step, with their gradients.
    step_keys: int  # On a rank, at most.
    reading: float  # Bytes.
    ids: Array  # How many the dataset has for each table, repeats included.
    default_slots: int | None = None  # For `auto` on a CPU, in place of a share of the rows.

    @property
    def rows(self) -> int:
        return sum(table.rows for table in self.placement.tables)

    @property
    def touched(self) -> Array:
        """The most rows of each table that the dataset can use."""
        rows: Array = np.minimum([table.rows for table in self.placement.tables], self.ids)
        return rows.astype(np.int64)

    def rows_in_use(self, config: TrainConfig) -> Array | None:
        """At most. First weights from elsewhere may bring rows that the dataset never names."""
        return None if config.init.init_from or config.init.init_vectors else self.touched


@dataclass(frozen=True)
class Footprint:
    """Arrays have an entry for each rank."""

    cache: Array
    model: float  # The dense weights, their gradients and state, and a step's activations.
    replicas: float  # The replicated tables, with their state and gradients.
    step_rows: float  # If a step missed with every key.
    bookkeeping: Array
    store: Array  # Its part in host memory.
    disk: Array
    checkpoint: Array
    reading: float
    counted_slots: float  # Over all ranks, those for which start-up finds frequent keys.
    on_gpu: bool

    @property
    def device(self) -> Array:
        return (self.cache + self.replicas + self.model + CUDA_ON_DEVICE) * self.on_gpu

    @property
    def fixed_on_host(self) -> Array:
        return self.bookkeeping + (0 if self.on_gpu else self.cache + self.replicas + self.model)

    @property
    def host(self) -> Array:
        program = _PROGRAM + _CUDA_ON_HOST * self.on_gpu
        return program + self.fixed_on_host + self.reading + self.store


def place_tables(config: TrainConfig, tables: Sequence[Table], ranks: int) -> Placement:
    tables = replicating(tables, config.tables.replicate_below)
    placement = Placement(tables, config.tables.sharding, ranks, config.step_batch(ranks))
    placement.check(config.optimizer.kind)
    return placement


def footprint(
    config: TrainConfig, demand: Demand, on_gpu: bool, rows_in_use: Array | None = None
) -> Footprint:
    """Each table's `rows_in_use` (by default all) are over all ranks."""
    placement, ranks, weights = demand.placement, demand.placement.ranks, demand.weights
    cache, copies = config.cache, ranks if placement.by_column else 1
    cached, bookkeeping, store, disk, saved, counted = np.zeros((6, ranks))
    for width, slots in placement.slots(cache).items():
        layout = RowLayout(placement.held_width(width), config.optimizer.kind)
        record = 4 * layout.stored_words(config.tables.store_precision)
        used = placement.held_rows(width, rows_in_use).astype(np.float64)
        stored = used * (used > slots)
        # The host maps pages on first use.
        cached += 4.0 * layout.columns * (slots if on_gpu else np.minimum(slots, used))
        bookkeeping += _PER_RESIDENT_ROW * used if cache.no_cache else PER_SLOT * slots
        store += stored * (record + _PER_STORED_ROW)
        disk += stored * (record * 4 / 3 + 3 * _PER_STORED_ROW)
        saved += used / copies * (4 * RowLayout(width, layout.optimizer).columns + 8)
        counted += np.minimum(slots, used) / copies
    replicas = 0
    for table in placement.tables:
        if table.replicated:
            columns = RowLayout(table.width, config.optimizer.kind).columns
            replicas += 4 * table.rows * (columns + _REPLICA_GRADIENTS * table.width)
            saved += table.rows * (4 * columns + 8) / ranks
    kept = cache.file_store_memory if cache.store_dir else math.inf
    states = _DENSE_STATES[config.optimizer.dense_kind]
    widest = RowLayout(max(placement.widths, default=0), config.optimizer.kind)
    return Footprint(
        cache=cached,
        model=4 * (weights * (states + 3) + _FRAGMENTATION * demand.activations),
        replicas=replicas,
        step_rows=4 * demand.step_keys * widest.columns,
        bookkeeping=bookkeeping,
        store=np.minimum(store, kept),
        disk=disk * (store > kept),
        checkpoint=saved + 4 * weights * (states + 1) / ranks,
        reading=demand.reading,
        counted_slots=0 if cache.no_cache else counted.sum(),
        on_gpu=on_gpu,
    )
