"""Writes scores to Parquet or CSV. The file appears whole or not at all."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from hpcrec.data.raw.text.layout import NUMBER
from hpcrec.errors import InputError
from hpcrec.storage.arrow_files import ParquetWriter, arrow_file
from hpcrec.storage.outputs import new_file

_PARQUET, _CSV = (".parquet", ".pq"), ".csv"
_GROUP_ROWS, _GROUP_BYTES = 1 << 16, 1 << 23


def is_csv(out: Path) -> bool:
    if out.suffix.lower() not in (*_PARQUET, _CSV):
        raise InputError(f"--out {out} must end in .parquet or .csv.")
    return out.suffix.lower() == _CSV


@contextmanager
def writing(out: Path, schema: pa.Schema) -> Iterator[Callable[[pa.Table], None]]:
    with new_file(out) as temporary:
        if is_csv(out):
            columns = _for_csv(schema.empty_table()).schema
            with (
                arrow_file(temporary, "wb") as file,
                pyarrow.csv.CSVWriter(file, columns) as writer,
            ):
                yield lambda table: writer.write_table(_for_csv(table))
        else:
            repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
            writer = ParquetWriter(temporary, schema, use_dictionary=repeating)
            with writer, _grouped(writer) as write:
                yield write


@contextmanager
def _grouped(writer: pq.ParquetWriter) -> Iterator[Callable[[pa.Table], None]]:
    waiting: list[pa.Table] = []
    filled = 0.0

    def write(table: pa.Table) -> None:
        nonlocal filled
        waiting.append(table)
        filled += max(len(table) / _GROUP_ROWS, table.nbytes / _GROUP_BYTES)
        if filled >= 1:
            writer.write_table(pa.concat_tables(waiting))
            waiting.clear()
            filled = 0

    yield write
    if waiting:
        writer.write_table(pa.concat_tables(waiting))


def _for_csv(table: pa.Table) -> pa.Table:
    names = _inert(pa.array(table.column_names, pa.string())).to_pylist()
    return pa.table([_csv_column(column.combine_chunks()) for column in table.columns], names)


def _csv_column(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_nested(kind):
        cells = column.to_pylist()
        texts = [
            None if c is None else json.dumps(c, default=str, ensure_ascii=False) for c in cells
        ]
        return pa.array(texts, pa.string())
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return column
    try:
        return _inert(column.cast(pa.string()))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"CSV cannot hold a column of {kind}. End --out in .parquet.") from error


def _inert(texts: pa.Array) -> pa.Array:
    """An apostrophe goes before what a spreadsheet would run as a formula."""
    formula = pc.match_substring_regex(texts, r"^\s*[=+\-@]|^[\t\r]").fill_null(False)
    if not np.any(formula):
        return texts
    number = pc.match_substring_regex(texts, f"^{NUMBER.pattern}$", ignore_case=True)
    return pc.if_else(
        pc.and_not(formula, number), pc.binary_join_element_wise("'", texts, ""), texts
    )
