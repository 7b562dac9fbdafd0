"""Settings of the tables, the cache and the optimizer."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from hpcrec.embedding.cache.policies import POLICIES, policy_names
from hpcrec.errors import InputError
from hpcrec.options import Options, Size, option

DEFAULT_CACHE_RATIO = 0.01
DEFAULT_HOST_MEMORY = 1 << 30
LEAST_HOST_MEMORY = 1 << 20
ADAGRAD_EPSILON = 1e-8  # Adam's too.
ADAMS = ("adam", "adamw")
ADAM_BETAS = (0.9, 0.999)
FBGEMM_WIDTH_STEP = 4

Optimizer = Literal["sgd", "adagrad", "rowwise-adagrad", "adam", "adamw"]
Kernels = Literal["auto", "numba", "triton", "fbgemm", "torch"]
Sharding = Literal["row", "table", "column"]
StorePrecision = Literal["fp32", "fp16", "bf16"]
RatioOrAuto = float | Literal["auto"]
SizeOrAuto = Size | Literal["auto"]


@dataclass(frozen=True)
class TableConfig(Options):
    """Embedding tables"""

    sharding: Sharding = option("row", "what the ranks divide; the model is the same")
    replicate_below: int = option(
        0,
        "keep each table with fewer rows whole on every rank, and train it as a dense layer",
        at_least=0,
        at_most=1 << 24,
    )
    embedding_init_range: float | None = option(
        None,
        "rows start uniform between minus this and this (default: sqrt(1 / the table's rows))",
        at_least=1e-30,
        at_most=1e3,
    )
    pooling: Literal["sum", "mean"] = option("sum", "how a bag of ids becomes one vector")
    qr_threshold: int | None = option(
        None,
        "tables with more rows become a quotient and a remainder table (default: none do)",
        at_least=1,
    )
    qr_collisions: int = option(4, "ids that share a quotient row", at_least=2, at_most=1 << 20)
    qr_operation: Literal["mult", "add"] = option("mult", "what joins an id's two rows")
    mixed_dim_threshold: int | None = option(
        None,
        "tables with more rows get narrower ones, and a learned projection (default: none do)",
        at_least=1,
    )
    mixed_dim_temperature: float = option(
        0.3, "the power of its size by which such a table narrows", at_least=0, at_most=1
    )
    store_precision: StorePrecision = option(
        "fp32", "16 bits halve the store, but the result then depends on the cache"
    )

    def identity(self) -> dict[str, Any]:
        """The settings that decide the model."""
        free = ("sharding", "replicate_below", "store_precision")
        return {name: value for name, value in vars(self).items() if name not in free}


@dataclass(frozen=True)
class CacheConfig(Options):
    """Cache (none of these changes the result)"""

    alternatives = (("cache_ratio", "cache_rows", "no_cache"),)

    cache_ratio: RatioOrAuto | None = option(
        None,
        "share of all rows that the ranks cache together (default: auto, which is what a GPU "
        f"has free, and {DEFAULT_CACHE_RATIO} on a CPU)",
        at_least=0,
        at_most=1,
    )
    cache_rows: int | None = option(None, "rows that the ranks cache together", at_least=0)
    no_cache: bool = option(False, "hold every row on the device")
    warmup_ratio: float = option(
        0.7, "share of the cache that starts with the most frequent rows", at_least=0, at_most=1
    )
    eviction: policy_names() = option(  # type: ignore[valid-type]
        "lfu", "which rows go: " + "; ".join(f"{k}, {v.evicts}" for k, v in POLICIES.items())
    )
    lookahead: int = option(4, "batches to route and prefetch ahead", at_least=0, at_most=1024)
    store_dir: Path | None = option(
        None, "a folder on local disk for the rows that are not cached (default: host memory)"
    )
    host_memory: SizeOrAuto | None = option(
        None,
        "how much of its file in --store-dir each rank keeps in memory, index included; auto "
        "uses the file only if memory cannot hold the rows "
        f"(default: {DEFAULT_HOST_MEMORY >> 30}G)",
        at_least=0,
        at_most=1 << 46,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.host_memory is None:
            return
        if self.host_memory != "auto" and self.host_memory < LEAST_HOST_MEMORY:
            raise InputError(
                f"--host-memory is {self.host_memory} bytes. Give 1M or more, with its unit."
            )
        if self.store_dir is None:
            raise InputError(
                "--host-memory leaves the other rows no place. Add --store-dir on a local disk."
            )

    @property
    def is_auto(self) -> bool:
        return self.cache_ratio in (None, "auto") and self.cache_rows is None and not self.no_cache

    @property
    def file_store_memory(self) -> int:
        return self.host_memory if isinstance(self.host_memory, int) else DEFAULT_HOST_MEMORY

    def total_slots(self, table_rows: int) -> int:
        """`training.sizing` replaces an `auto` that would mean more than the default."""
        if self.no_cache:
            return table_rows
        if self.cache_rows is not None:
            return min(self.cache_rows, table_rows)
        ratio = self.cache_ratio
        return int((ratio if isinstance(ratio, int | float) else DEFAULT_CACHE_RATIO) * table_rows)


@dataclass(frozen=True)
class RowLayout:
    """A row is `width` weights followed by its optimizer state, which starts at zero."""

    width: int
    optimizer: Optimizer
    eps: float = ADAGRAD_EPSILON
    betas: tuple[float, float] = ADAM_BETAS
    weight_decay: float = 0.0  # Only adamw has one.

    @property
    def is_adam(self) -> bool:
        return self.optimizer in ADAMS

    @property
    def columns(self) -> int:
        if self.is_adam:
            return 3 * self.width  # The mean gradient, then the mean square.
        return self.width + {"sgd": 0, "adagrad": self.width, "rowwise-adagrad": 1}[self.optimizer]

    def stored_words(self, precision: StorePrecision) -> int:
        return self.columns if precision == "fp32" else math.ceil(self.columns / 2)

    def adam_step(self, rate: float, step: int) -> tuple[float, float]:
        """The rate after bias correction, and the share of a weight that decay leaves."""
        assert step > 0, "Adam counts steps from 1"
        first, second = (1 - beta**step for beta in self.betas)
        decay = self.weight_decay if self.optimizer == "adamw" else 0
        return rate * math.sqrt(second) / first, 1 - rate * decay
