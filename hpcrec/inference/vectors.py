"""`vectors`: a table's values beside their vectors, written piece by piece."""

import logging
from pathlib import Path

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.raw.own_tables import matching_tables
from hpcrec.errors import InputError
from hpcrec.inference.description import VOCABULARY, read_description
from hpcrec.inference.model import open_scorer, watched_model
from hpcrec.storage.arrow_files import ParquetWriter
from hpcrec.storage.outputs import check_file, new_file

logger = logging.getLogger(__name__)

VECTOR = pa.field("vector", pa.list_(pa.float32()))


def write_vectors(folder: Path, table: str, out: Path, overwrite: bool, model: str | None) -> None:
    if out.suffix.lower() not in (".parquet", ".pq"):
        raise InputError(f"--out {out} must end in .parquet.")
    out = check_file(out, [folder / VOCABULARY], overwrite)
    weights = watched_model(folder)
    scorer = open_scorer(folder, None, model, logger.warning).scorer
    names = [column.name for column in scorer.id_columns]
    stored = [*read_description(folder).tables][: len(names)]  # Remainders' tables come last.
    if len(found := matching_tables(table, names, stored)) != 1:
        raise InputError(f"{folder} has no table {table}. Give one of: {', '.join(names)}.")
    column, count = scorer.id_columns[found[0]], 0
    if column.index is not None and column.index.hash_buckets:
        raise InputError(
            f"the values of {column.name} were hashed, so the model does not know them. Prepare "
            "the dataset without --hash-buckets."
        )
    schema = pa.schema([("value", pa.int64() if column.index is None else pa.string()), VECTOR])
    with new_file(out) as path, ParquetWriter(path, schema, use_dictionary=False) as writer:
        for ids, rows in weights.checked(scorer.table_vectors(found[0])):
            has_value, values = column.values_of(ids)
            writer.write_table(pa.table([values, vector_column(rows[has_value])], schema=schema))
            count += len(values)
    logger.info(f"Wrote {out}: the vectors of {count:,} values of {column.name}.")


def vector_column(vectors: Array, present: Array | None = None) -> pa.Array:
    """Of the type of VECTOR. `vectors` has a row for each that is `present`; others are null."""
    present = np.ones(len(vectors), np.bool_) if present is None else present
    offsets = pa.array(np.append(0, present.cumsum()) * vectors.shape[1], pa.int32())
    values = pa.array(vectors.astype(np.float32).reshape(-1))
    return pa.ListArray.from_arrays(offsets, values, mask=pa.array(~present))
