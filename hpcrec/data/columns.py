"""Encoded Arrow columns to samples, checking every value on the way."""

import re
from collections.abc import Callable
from pathlib import PurePath
from typing import NoReturn

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.batch import sample_dtype
from hpcrec.data.values import first_fault
from hpcrec.errors import InputError
from hpcrec.schema import LABEL, NO_ID, Schema

_NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null)
_LISTS = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)


class Columns:
    """A schema's columns in one file, which may have them in any order and letter case."""

    def __init__(self, schema: Schema, path: PurePath, found: pa.Schema) -> None:
        self._schema = schema
        self._path = path
        self._dtype = sample_dtype(schema)
        self._fields: dict[str, list[pa.Field]] = {}
        for field in found:
            self._fields.setdefault(field.name.strip().lower(), []).append(field)
        wanted = (LABEL, *schema.dense, *schema.categorical)
        self.names = {name: self._locate(name, found) for name in wanted}
        numbered = r"[ic]\d+" if {"I1", "C1"} & set(wanted) else r"(int|cat)_\d+"
        for name in sorted(self._fields.keys() - {name.lower() for name in wanted}):
            if re.fullmatch(numbered, name):
                raise InputError(
                    f"{path} has a feature too many: {name}. The model takes "
                    f"{len(schema.dense)} numeric and {len(schema.categorical)} categorical ones."
                    " Drop that column."
                )
        self.limits = {LABEL: 2, **dict(zip(schema.categorical, schema.table_sizes, strict=True))}

    def decode(self, batch: pa.RecordBatch, first_row: int) -> Array:
        schema, rows = self._schema, batch.num_rows
        columns = {name: batch.column(stored) for name, stored in self.names.items()}
        samples = np.empty(rows, self._dtype)
        samples["label"] = self._values(columns[LABEL], LABEL, first_row.__add__)
        dense = np.empty((len(schema.dense), rows), np.float32)
        for i, name in enumerate(schema.dense):
            dense[i] = self._values(columns[name], name, first_row.__add__)
        ids = np.empty((self._dtype["ids"].shape[0], rows), self._dtype["ids"].base)
        for name, bag in zip(schema.categorical, schema.id_columns, strict=True):
            self._fill(ids[bag], columns[name], name, first_row)
        samples["dense"], samples["ids"] = dense.T, ids.T
        return samples

    def _locate(self, name: str, found: pa.Schema) -> str:
        schema, matches = self._schema, self._fields.get(name.lower(), [])
        if len(matches) != 1:
            spans = [f"{n[0]}..{n[-1]}" for n in (schema.dense, schema.categorical) if n]
            raise InputError(
                f"{self._path} has {len(matches) or 'no'} columns named {name}. It needs one each "
                f"of {', '.join([LABEL, *spans])}, and has {len(found)}: "
                f"{', '.join(found.names[:45])}."
            )
        field, kind = matches[0], matches[0].type
        if schema.bag_sizes and name in schema.categorical and is_list(kind):
            kind = kind.value_type
        if not any(is_kind(kind) for is_kind in _NUMERIC):
            raise InputError(
                f"{self._path}: {field.name} holds {field.type}, not numbers. Training takes "
                "encoded data; `hpcrec prepare` makes it from a raw log."
            )
        return str(field.name)

    def _fill(self, bags: Array, column: pa.Array, name: str, first_row: int) -> None:
        """`bags` is (bag size, rows). A null list is an empty bag."""
        if not is_list(column.type):
            bags[0], bags[1:] = self._values(column, name, first_row.__add__), NO_ID
            return
        lengths = column.value_lengths().fill_null(0).to_numpy()
        if lengths.max(initial=0) > len(bags):
            row = int((lengths > len(bags)).argmax())
            self._refuse(
                first_row + row,
                f"{name} has {lengths[row]} ids, and its bags hold {len(bags)}. "
                "Copy or prepare the dataset again.",
            )
        ends = np.cumsum(lengths)
        bags[:] = NO_ID
        bags.T[np.arange(len(bags)) < lengths[:, None]] = self._values(
            column.flatten(), name, lambda i: first_row + int(np.searchsorted(ends, i, "right"))
        )

    def _values(self, column: pa.Array, name: str, row_of: Callable[[int], int]) -> Array:
        if column.null_count:
            row = row_of(column.is_null().index(True).as_py())
            self._refuse(row, f"{name} is null. Fill missing values in first.")
        values: Array = column.to_numpy(zero_copy_only=False)
        if fault := first_fault(name, values, self.limits.get(name)):
            self._refuse(row_of(fault[0]), fault[1])
        return values

    def _refuse(self, row: int, problem: str) -> NoReturn:
        raise InputError(f"{self._path}, row {row + 1}: {problem}")


def is_list(kind: pa.DataType) -> bool:
    return any(is_kind(kind) for is_kind in _LISTS)
