"""Small encoded datasets without a manifest."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

SIZES = [3, 1000, 50, 20000] * 6 + [7, 1]
SIZES_FLAG = "--num_embeddings_per_feature " + ",".join(map(str, SIZES))


def make_table(rows, seed=0):
    random = np.random.default_rng(seed)
    columns = {f"int_{i}": random.standard_normal(rows, np.float32) for i in range(13)}
    for i, size in enumerate(SIZES):
        columns[f"cat_{i}"] = random.zipf(1.3, rows) % size * 7919 % size
    logits = columns["int_0"] + columns["cat_0"] - 1
    return pa.table({"label": (random.logistic(size=rows) < logits).astype(np.int32), **columns})


def write_dataset(folder, rows=(1000, 150, 170)):
    for seed, (split, count) in enumerate(zip(("train", "validation", "test"), rows, strict=True)):
        (folder / split).mkdir(parents=True)
        pq.write_table(make_table(count, seed), folder / split / "part_0.parquet", 300)
    return folder


def with_value(table, column, row, value, kind=None):
    values = table[column].to_pylist()
    values[row] = value
    return table.set_column(table.column_names.index(column), column, pa.array(values, kind))
