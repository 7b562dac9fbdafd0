"""Settings of the dataset and its reader."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from hpcrec.errors import InputError
from hpcrec.options import Options, option
from hpcrec.schema import MAX_TABLE_SIZE

DEFAULT_GLOBAL_BATCH = 256
_MOST_BATCH_SAMPLES = 10**12
RANDOM_TABLE_SIZE = 100_000
RANDOM_BATCHES = {"train": 100, "validation": 10, "test": 10}
DEFAULT_COUNTED_ROWS = 4_000_000
MAX_BAG_SIZE = 1024
DEFAULT_UNSEEN_RATE = 0.5


@dataclass(frozen=True)
class DatasetConfig(Options):
    """Dataset"""

    alternatives = (("dataset_dir", "in_memory_binary_criteo_path"),)
    rivals = (("num_embeddings", "num_embeddings_per_feature"),)

    # A str is a URL.
    dataset_dir: Path | str | None = option(
        None,
        "a prepared dataset, encoded Parquet, NVTabular's output or TorchRec's .npy files "
        "(default: random data)",
    )
    in_memory_binary_criteo_path: Path | str | None = option(
        None, "TorchRec's name for --dataset-dir"
    )
    dataset_name: Literal["criteo_1t", "criteo_1tb", "criteo_kaggle", "avazu"] | None = option(
        None, "names the dataset in the log and the summary"
    )
    num_embeddings: int | None = option(
        None,
        f"size of every table (default: what the data needs; {RANDOM_TABLE_SIZE} for random data)",
        at_least=1,
        at_most=MAX_TABLE_SIZE,
    )
    num_embeddings_per_feature: tuple[int, ...] | None = option(
        None, "size of each table; overrides --num-embeddings", at_least=1, at_most=MAX_TABLE_SIZE
    )
    freq_sample_fraction: float | None = option(
        None,
        "share of the training rows in which to count ids for the cache, unless prepared "
        f"(default: up to {DEFAULT_COUNTED_ROWS:,} rows)",
        at_least=0,
        at_most=1,
    )
    multi_hot_sizes: tuple[int, ...] | None = option(
        None,
        "make multi-hot data from one-hot data: the ids in each feature's bag",
        at_least=1,
        at_most=MAX_BAG_SIZE,
    )
    multi_hot_distribution_type: Literal["uniform", "pareto"] = option(
        "uniform", "how the ids that --multi-hot-sizes adds spread over a table"
    )
    undersampling_rate: float | None = option(
        None, "share of the training rows with label 0 to keep", at_least=0, at_most=1
    )
    correct_undersampling: bool | None = option(
        None, "scores are those of the whole log, not of the rows kept (default: true)"
    )
    unseen_rate: float | None = option(
        None,
        "share of the values with one training row that train the row for unseen values instead "
        f"of their own; only prepared data has that row (default: {DEFAULT_UNSEEN_RATE})",
        at_least=0,
        at_most=1,
    )
    kaggle: bool = option(False, "the .npy files are Kaggle's: train_*, or day_0 to day_6")
    allow_missing_days: bool = option(False, "accept a gap between the days of .npy files")
    mmap_mode: bool = option(False, "map .npy files into memory instead of reading them")
    reader: Literal["pyarrow", "petastorm"] = option(
        "pyarrow", "what decodes Parquet; petastorm also reads from URLs"
    )

    @property
    def location(self) -> Path | str | None:
        return self.dataset_dir or self.in_memory_binary_criteo_path

    @property
    def logit_offset(self) -> float:
        """Undersampling divides the odds of a click by its rate. Adding this undoes that."""
        rate = self.undersampling_rate
        return math.log(rate) if rate and self.correct_undersampling is not False else 0.0

    def settled(self, resumed: Mapping[str, Any]) -> "DatasetConfig":
        """Fills in the defaults. A run that is resumed, given by its identity, keeps its rate."""
        rate, corrects = self.unseen_rate, self.correct_undersampling
        if rate is None:
            rate = resumed.get("unseen_rate", DEFAULT_UNSEEN_RATE)
        if corrects is None and self.logit_offset:
            corrects = True
        return replace(self, unseen_rate=rate, correct_undersampling=corrects)

    def table_sizes(self, features: int) -> tuple[int, ...] | None:
        """None if no flag gives them."""
        sizes = self.num_embeddings_per_feature
        if sizes is None:
            return None if self.num_embeddings is None else (self.num_embeddings,) * features
        if len(sizes) != features:
            raise InputError(
                f"--num-embeddings-per-feature has {len(sizes)} sizes. Give {features}, "
                "one for each categorical feature."
            )
        return sizes


@dataclass(frozen=True)
class ReaderConfig(Options):
    """Batches"""

    alternatives = (("batch_size", "global_batch_size"),)

    batch_size: int | None = option(
        None, "samples per step on each rank", at_least=1, at_most=_MOST_BATCH_SAMPLES
    )
    global_batch_size: int | None = option(
        None,
        f"samples per step on all ranks (default: {DEFAULT_GLOBAL_BATCH})",
        at_least=1,
        at_most=_MOST_BATCH_SAMPLES,
    )
    shuffle_batches: bool = option(False, "shuffle the training rows anew in each epoch")
    limit_train_batches: int | None = option(None, "most steps in an epoch", at_least=0)
    limit_val_batches: int | None = option(None, "most validation batches", at_least=0)
    limit_test_batches: int | None = option(None, "most test batches", at_least=0)
    num_workers: int | None = option(
        None,
        "threads that decode on each rank; 0 decodes without one (default: a third of "
        "--host-threads, at least 1)",
        at_least=0,
        at_most=1024,
    )

    def global_batch(self, ranks: int) -> int:
        if self.batch_size is not None:
            return self.batch_size * ranks
        return self.global_batch_size or DEFAULT_GLOBAL_BATCH

    def batch_limit(self, split: str) -> int | None:
        return {
            "train": self.limit_train_batches,
            "validation": self.limit_val_batches,
            "test": self.limit_test_batches,
        }[split]
