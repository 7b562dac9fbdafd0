"""What a rank needs, in bytes, worked out from the settings alone."""

import math
from dataclasses import dataclass
from itertools import pairwise

from hpcrec.batch import sample_dtype
from hpcrec.data.order import WINDOW_ROWS
from hpcrec.embedding.config import DEFAULT_HOST_MEMORY, RowLayout
from hpcrec.schema import Schema
from hpcrec.training.config import TrainConfig

_PROGRAM = 560e6  # The libraries, the compiled kernels and the reader.
_CUDA_ON_HOST, _CUDA_ON_DEVICE = 2e9, 1e9  # Assumed, not measured.
_PER_SLOT, _PER_STORED_ROW, _PER_RESIDENT_ROW = 80, 16, 50
_PER_COUNTED_SLOT = 300
_FRAGMENTATION = 1.5


@dataclass(frozen=True)
class Footprint:
    cache: float
    model: float  # The dense weights, their gradients and state, and a step's activations.
    bookkeeping: float
    store: float  # Its part in host memory.
    disk: float
    checkpoint: float
    reading: float
    counting: float  # On rank 0 alone, before the first step.
    on_gpu: bool

    @property
    def device(self) -> float:
        return self.cache + self.model + _CUDA_ON_DEVICE if self.on_gpu else 0

    @property
    def fixed_on_host(self) -> float:
        return self.bookkeeping + (0 if self.on_gpu else self.cache + self.model)

    @property
    def host(self) -> float:
        program = _PROGRAM + _CUDA_ON_HOST * self.on_gpu
        return program + self.fixed_on_host + self.reading + self.store


def footprint(
    config: TrainConfig,
    schema: Schema,
    ranks: int,
    on_gpu: bool,
    rows_in_use: float,
    samples: float,
) -> Footprint:
    """`rows_in_use` and an epoch's `samples` are over all ranks."""
    cache, layout = config.cache, RowLayout(config.model.embedding_dim, config.optimizer.kind)
    row, used = 4 * layout.columns, rows_in_use / ranks
    slots = cache.total_slots(sum(schema.table_sizes)) / ranks
    stored = 0 if cache.no_cache or used <= slots else used
    store, disk = stored * (row + _PER_STORED_ROW), 0.0
    if cache.store_dir and store > (kept := cache.host_memory or DEFAULT_HOST_MEMORY):
        store, disk = kept, stored * (row * 4 / 3 + 3 * _PER_STORED_ROW)
    weights, activations = _dense_floats(config, schema)
    copies = 2 if config.optimizer.kind == "sgd" else 3
    batch = math.ceil(min(config.reader.global_batch(ranks), samples) / ranks)
    window = min(samples, WINDOW_ROWS) / ranks if config.reader.shuffle_batches else 0
    return Footprint(
        cache=row * (slots if on_gpu else min(slots, used)),  # The host maps pages on first use.
        model=4 * (weights * (copies + 1) + _FRAGMENTATION * batch * activations),
        bookkeeping=_PER_RESIDENT_ROW * used if cache.no_cache else _PER_SLOT * slots,
        store=store,
        disk=disk,
        checkpoint=used * (row + 8) + 4 * weights * (copies - 1) / ranks,
        reading=2 * window * sample_dtype(schema).itemsize,
        counting=0 if cache.no_cache else _PER_COUNTED_SLOT * ranks * min(slots, used),
        on_gpu=on_gpu,
    )


def _dense_floats(config: TrainConfig, schema: Schema) -> tuple[int, int]:
    """In all weights, and in one sample's activations and their gradients."""
    model, features = config.model, len(schema.categorical)
    bottom = (len(schema.dense), *model.dense_arch_layer_sizes)
    top = (model.embedding_dim + features * (features + 1) // 2, *model.over_arch_layer_sizes)
    weights = sum(
        (inputs + 1) * outputs for part in (bottom, top) for inputs, outputs in pairwise(part)
    )
    return weights, 3 * features * model.embedding_dim + sum(bottom) + sum(top) + 2 * max(top)
