"""One table as each tool saves it.

pandas, Polars and Arrow write their own files. Those of Spark, R and Postgres are written here,
after the way in which these tools print each type.
"""

import csv
import json
from datetime import date, datetime, time
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.orc
import pyarrow.parquet as pq


def java_double(number):
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(float(number))
    digits, exponent = np.format_float_scientific(number, trim="0").split("e")
    return f"{digits}E{int(exponent)}"


def r_double(number):
    """The shorter of the two forms."""
    fixed = np.format_float_positional(number, trim="-")
    return min(fixed, np.format_float_scientific(number, trim="-"), key=len)


def spark_cell(value):
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return java_double(value)
        case datetime():
            return (
                value.isoformat(timespec="microseconds" if value.microsecond else "milliseconds")
                + "Z"
            )
        case list():
            return json.dumps(value, default=str, separators=(",", ":"))  # to_json
        case bytes():
            return value.decode()
    return str(value)


def r_cell(value, in_list=False):
    match value:
        case None:
            return "NA"
        case bool():
            return str(value).upper()
        case int() | float() | Decimal():
            return r_double(float(value))
        case list():
            return (
                f"c({', '.join(r_cell(one, True) for one in value)})" if value else "character(0)"
            )
    text = value.decode() if isinstance(value, bytes) else str(value)
    return json.dumps(text, ensure_ascii=False) if in_list else text


def postgres_cell(value, in_list=False):
    match value:
        case None:
            return "NULL" if in_list else ""
        case bool():
            return "t" if value else "f"
        case float():
            return repr(value).removesuffix(".0")
        case bytes():
            return rf"\x{value.hex()}"
        case datetime():
            value = f"{value}+00"
        case list():
            return f"{{{','.join(postgres_cell(one, True) for one in value)}}}"
    if in_list and set(str(value)) & set(' \n,"\\{}'):
        return '"{}"'.format(str(value).replace("\\", "\\\\").replace('"', '\\"'))
    return str(value)


def by_csv(cell, **dialect):
    def write(table, path):
        with path.open("w", newline="") as file:
            writer = csv.writer(file, **dialect)
            writer.writerow(table.column_names)
            writer.writerows(map(cell, row.values()) for row in table.to_pylist())

    return write


def spark_csv(table, path):
    def quoted(text):
        escaped = text.replace("\\", "\\\\").replace('"', '\\"')
        return f'"{escaped}"' if set(text) & set(',"\n') else text

    rows = [table.column_names, *(map(spark_cell, row.values()) for row in table.to_pylist())]
    path.write_text("".join(",".join(map(quoted, row)) + "\n" for row in rows))


def json_lines(table, path):
    def encode(value):
        if isinstance(value, date | time):
            return value.isoformat()
        return float(value) if isinstance(value, Decimal) else value.decode()

    first, *rows = table.to_pylist()  # Spark leaves nulls out.
    rows = [first, *({k: v for k, v in row.items() if v is not None} for row in rows)]
    path.write_text("".join(json.dumps(row, default=encode) + "\n" for row in rows))


def changed(table, change):
    return pa.table(
        [change(column.combine_chunks()) for column in table.columns], table.column_names
    )


def as_doubles(column):
    """As a column of whole numbers ends up once one is missing."""
    return column.cast(pa.float64()) if pa.types.is_integer(column.type) else column


def with_joined_lists(column):
    is_list = pa.types.is_list(column.type)
    return pa.array(map(spark_cell, column.to_pylist())) if is_list else column


def as_views(column):
    if pa.types.is_list(column.type):
        inner = (
            pa.string_view() if column.type.value_type == pa.string() else column.type.value_type
        )
        return pa.array(column.to_pylist(), pa.large_list_view(inner))
    views = {pa.string(): pa.string_view(), pa.binary(): pa.binary_view()}
    return column.cast(views.get(column.type, column.type))


def as_dictionaries(column):
    if pa.types.is_list(column.type):
        values = column.values.dictionary_encode()
        return pa.LargeListArray.from_arrays(column.offsets, values, mask=column.is_null())
    return column.dictionary_encode()


def as_runs(column):
    return column if pa.types.is_list(column.type) else pa.compute.run_end_encode(column)


def in_other_units(column):
    if pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp("ns", "Asia/Kolkata"))
    others = {pa.date32(): pa.timestamp("ms"), pa.time64("us"): pa.time64("ns")}
    others |= {pa.decimal128(9, 2): pa.decimal256(40, 10), pa.int64(): pa.decimal128(38, 4)}
    return column.cast(others.get(column.type, column.type))


def python_lists(table):
    frame = table.to_pandas()
    for field in table.schema:
        if pa.types.is_list(field.type):
            frame[field.name] = table[field.name].to_pylist()
    return frame


def as_text(column):
    if pa.types.is_time(column.type):  # ORC has no such type.
        return column.cast(pa.string())
    return column


def flat(table):
    """For writers of CSV that take neither lists nor bytes."""
    table = changed(table, with_joined_lists)
    return changed(table, lambda one: one.cast(pa.string()) if one.type == pa.binary() else one)


WRITERS = {
    "parquet": pq.write_table,
    "doubles.parquet": lambda table, path: pq.write_table(changed(table, as_doubles), path),
    "units.parquet": lambda table, path: pq.write_table(changed(table, in_other_units), path),
    "views.feather": lambda table, path: pa.feather.write_feather(changed(table, as_views), path),
    "runs.feather": lambda table, path: pa.feather.write_feather(changed(table, as_runs), path),
    "codes.feather": lambda t, path: pa.feather.write_feather(changed(t, as_dictionaries), path),
    "orc": lambda table, path: pa.orc.write_table(changed(table, as_text), path),
    "arrow.csv": lambda table, path: pa.csv.write_csv(flat(changed(table, as_doubles)), path),
    "numpy.csv": lambda table, path: table.to_pandas().to_csv(path),
    "pandas.tsv": lambda table, path: python_lists(table).to_csv(path, sep="\t", na_rep="<NA>"),
    "pandas.parquet": lambda table, path: table.to_pandas().to_parquet(path),
    "polars.csv": lambda table, path: pl.from_arrow(flat(table)).write_csv(path),
    "polars.parquet": lambda table, path: pl.from_arrow(table).write_parquet(path),
    "polars.arrow": lambda table, path: pl.from_arrow(table).write_ipc(path),
    "spark.csv": lambda table, path: spark_csv(changed(table, as_doubles), path),
    "r.csv": by_csv(r_cell, quoting=csv.QUOTE_ALL),
    "postgres.csv": by_csv(postgres_cell),
    "jsonl": json_lines,
}
FRAMES = {
    "arrow": lambda table: table,
    "views": lambda table: changed(table, as_views),
    "pandas": lambda table: table.to_pandas(),
    "pandas with lists": python_lists,
    "nullable pandas": lambda table: table.to_pandas().convert_dtypes(),
    "polars": pl.from_arrow,
    "dict": lambda table: table.to_pydict(),
}
