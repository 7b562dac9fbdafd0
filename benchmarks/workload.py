"""What both sides train on: encoded Parquet, with ids counted on other rows than those timed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from hpcrec.arrays import Array
from hpcrec.data.clicks.frequencies import merge_tables, save_counts
from hpcrec.data.synth.clicks import KAGGLE_CARDINALITIES, popularity_ranks
from hpcrec.errors import InputError
from hpcrec.schema import CRITEO_CATEGORICAL, CRITEO_DENSE, LABEL

KAGGLE = KAGGLE_CARDINALITIES
# The table sizes of Criteo Terabyte without a frequency threshold: 177,944,275 rows.
TERABYTE = (
    45833188, 36746, 17245, 7413, 20243, 3, 7114, 1441, 62, 29275261, 1572176, 345138, 10,
    2209, 11267, 128, 4, 974, 14, 48937457, 11316796, 40094537, 452104, 12606, 104, 35,
)  # fmt: skip
COUNTED_ROWS = 1 << 20
_GROUP_ROWS, _TEST_ROWS = 1 << 16, 1 << 13
_SCATTER = 2_147_483_659  # A prime above every table size, so multiplying permutes the ids.

Draw = Callable[[np.random.Generator, int, int], Array]


@dataclass(frozen=True)
class Workload:
    folder: Path
    table_sizes: Sequence[int]

    @property
    def training_file(self) -> Path:
        return self.folder / "train/part_0.parquet"

    def rows_touched(self, samples: int) -> int:
        columns = (pq.read_table(self.training_file, columns=[n])[0] for n in CRITEO_CATEGORICAL)
        return sum(len(column[:samples].unique()) for column in columns)


def skewed_ids(random: np.random.Generator, size: int, rows: int) -> Array:
    """Popular ids lie anywhere in the table, as they do after hashing."""
    return popularity_ranks(random, size, rows) * _SCATTER % size


def uniform_ids(random: np.random.Generator, size: int, rows: int) -> Array:
    return random.integers(size, size=rows)


def made_up(folder: Path, sizes: Sequence[int], rows: int, draw: Draw = skewed_ids) -> Workload:
    random = np.random.default_rng(0)

    def take(count: int) -> Iterator[pa.Table]:
        for start in range(0, count, _GROUP_ROWS):
            size = min(_GROUP_ROWS, count - start)
            dense = {name: random.standard_normal(size, np.float32) for name in CRITEO_DENSE}
            clicks = random.logistic(size=size) < dense[CRITEO_DENSE[0]] - 1
            ids = [draw(random, table, size) for table in sizes]
            yield pa.table(
                {LABEL: clicks.astype(np.int32), **dense}
                | dict(zip(CRITEO_CATEGORICAL, ids, strict=True))
            )

    return _write(Workload(folder, sizes), take(rows), pa.concat_tables(take(COUNTED_ROWS)))


def from_dataset(folder: Path, dataset: Path, sizes: Sequence[int], rows: int) -> Workload:
    """Times a copy of the dataset's first training rows, and counts ids in the next ones."""
    table = ds.dataset(dataset / "train", format="parquet").head(rows + COUNTED_ROWS)
    if len(table) <= rows:
        raise InputError(
            f"{dataset} has {len(table):,} training rows, and the benchmark needs more than "
            f"{rows:,}. Lower --steps or --batch-size."
        )
    table = table.rename_columns([name.strip().lower() for name in table.column_names])
    if absent := {LABEL, *CRITEO_DENSE, *CRITEO_CATEGORICAL} - set(table.column_names):
        raise InputError(f"{dataset} has no column {min(absent)}. Give what `hpcrec train` reads.")
    return _write(Workload(folder, sizes), iter([table[:rows]]), table[rows:])


def _write(workload: Workload, timed: Iterator[pa.Table], others: pa.Table) -> Workload:
    for split in ("train", "test"):
        (workload.folder / split).mkdir(parents=True)
    with pq.ParquetWriter(workload.training_file, others.schema) as writer:
        for table in timed:
            writer.write_table(table, _GROUP_ROWS)
    pq.write_table(others[:_TEST_ROWS], workload.folder / "test/part_0.parquet")
    tallies = (
        np.unique(others[name].to_numpy().astype(np.int64), return_counts=True)
        for name in CRITEO_CATEGORICAL
    )
    # `train --freq-sample-fraction 1` takes these for the counts that an earlier run saved.
    rows = pq.read_metadata(workload.training_file).num_rows
    counted = merge_tables(tallies, sum(workload.table_sizes))
    save_counts(workload.folder, [workload.training_file], rows, counted)
    return workload
