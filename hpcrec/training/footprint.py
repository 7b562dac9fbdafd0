"""What each rank needs, in bytes, worked out from the settings alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpcrec.arrays import Array
from hpcrec.batch import sample_dtype
from hpcrec.data.dataset import Dataset
from hpcrec.data.order import WINDOW_ROWS
from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.placement import Placement
from hpcrec.embedding.table import Table, replicating
from hpcrec.models.factory import ModelFactory
from hpcrec.models.sessions.config import XlnetConfig
from hpcrec.models.sessions.inputs import SequenceFeatures
from hpcrec.models.sessions.model import Shape
from hpcrec.models.sessions.xlnet import INNER_RATIO
from hpcrec.schema import Schema
from hpcrec.tasks.click import features_of
from hpcrec.tasks.feature_tables import FeatureTables
from hpcrec.training.config import TrainConfig

_PROGRAM = 560e6  # The libraries, the compiled kernels and the reader.
_CUDA_ON_HOST, CUDA_ON_DEVICE = 2e9, 1e9  # Assumed, not measured.
PER_SLOT, _PER_STORED_ROW, _PER_RESIDENT_ROW = 80, 16, 50
_FRAGMENTATION = 1.5
_REPLICA_GRADIENTS = 3  # Buffers of that size.
_DENSE_STATES = {"sgd": 0, "adagrad": 1, "adam": 2, "adamw": 2}
_PER_ATTENDED_PAIR, _ASSUMED_HEADS = 12, 32  # Floats in a head, and heads in all layers.
_SESSION_SLOTS = 1 << 18
_SESSION_SCORES = 1 << 24  # Softmax works on so many at a time.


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


def most_samples(dataset: Dataset) -> int:
    """No batch is larger than the largest split, whatever a recipe asks for."""
    return max(int(source.group_rows.sum()) for source in dataset.splits.values())


def click_demand(
    config: TrainConfig,
    dataset: Dataset,
    features: FeatureTables,
    ranks: int,
    samples: int | None = None,
) -> Demand:
    """An epoch's `samples` are over all ranks."""
    schema, samples = dataset.schema, most_samples(dataset) if samples is None else samples
    weights, activations = _dense_floats(config, schema, features, ranks, samples)
    ids = np.array([table.ids_per_sample for table in features.tables])
    window = min(samples, WINDOW_ROWS) / ranks if config.reader.shuffle_batches else 0
    return Demand(
        _placement(config, features.tables, ranks),
        weights,
        activations,
        step_keys=math.ceil(min(config.step_batch(ranks), samples) / ranks * ids.sum()),
        reading=3 * window * sample_dtype(schema).itemsize,
        ids=ids * sum(int(source.group_rows.sum()) for source in dataset.splits.values()),
    )


def session_demand(config: TrainConfig, shape: Shape, tables: list[Table], ranks: int) -> Demand:
    """Errs on the large side: all sessions count as long, and evaluation names every item."""
    model, dimension, features = config.sessions, shape.embedding_dim, len(tables)
    width, span, is_full = model.model_width, model.max_session_length, model.softmax == "full"
    weights, in_encoder = _encoder_floats(config)
    weights += dimension * (width * (features + 1) + is_full * shape.table_sizes[0])
    training = math.ceil(config.step_batch(ranks) / ranks)
    events = span * max(training, config.days.per_device_eval_batch_size)
    candidates = shape.table_sizes[0] if is_full else model.negatives
    activations = events * (in_encoder + 3 * features * dimension)
    activations += 3 * (candidates * dimension + min(events * candidates, _SESSION_SCORES))
    return Demand(
        _placement(config, tables, ranks),
        weights,
        activations,
        step_keys=events * features + (not is_full) * model.negatives,
        reading=0,
        ids=np.array([table.rows for table in tables]),
        default_slots=_SESSION_SLOTS,
    )


def _encoder_floats(config: TrainConfig) -> tuple[int, int]:
    """In all weights, and in one event's activations and their gradients."""
    encoder, model = config.model, config.sessions
    width, span = model.model_width, model.max_session_length
    if isinstance(encoder, XlnetConfig):
        in_layer = (12 + 3 * INNER_RATIO) * width + _PER_ATTENDED_PAIR * encoder.heads * span
        return encoder.layers * (5 + 2 * INNER_RATIO) * width**2, encoder.layers * in_layer
    features = SequenceFeatures(width=width, max_length=span, causal=model.objective == "causal")
    # That tries sessions of two events, which hide what attention takes in long ones.
    weights, of_two = ModelFactory(encoder).floats(features)
    return weights, of_two // 2 + _PER_ATTENDED_PAIR * _ASSUMED_HEADS * span


def _placement(config: TrainConfig, tables: Sequence[Table], ranks: int) -> Placement:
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
