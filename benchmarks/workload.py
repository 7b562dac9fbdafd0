"""Encoded Parquet with the table sizes and the skew of Criteo Kaggle."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hpcrec.data.raw.synth import KAGGLE_CARDINALITIES, popularity_ranks
from hpcrec.schema import CRITEO_CATEGORICAL, CRITEO_DENSE, LABEL

TABLE_SIZES = dict(zip(CRITEO_CATEGORICAL, KAGGLE_CARDINALITIES, strict=True))


def write_workload(folder: Path, rows: int) -> None:
    """Only a training split. Labels are noise, since a step takes as long either way."""
    random = np.random.default_rng(0)
    columns = {LABEL: (random.random(rows) < 0.25).astype(np.int32)}
    columns |= {name: random.standard_normal(rows, np.float32) for name in CRITEO_DENSE}
    for name, size in TABLE_SIZES.items():
        # Popular ids lie anywhere in the table, as they do after hashing.
        columns[name] = random.permutation(size)[popularity_ranks(random, size, rows) - 1]
    (folder / "train").mkdir(parents=True)
    pq.write_table(pa.table(columns), folder / "train/part_0.parquet", row_group_size=1 << 16)
