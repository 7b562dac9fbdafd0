"""Encoded Arrow columns to samples, checking every value on the way."""

import re
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.batch import sample_dtype
from hpcrec.errors import InputError
from hpcrec.schema import LABEL, Schema

_NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null)


class Columns:
    """A schema's columns in one file, which may have them in any order and letter case."""

    def __init__(self, schema: Schema, path: Path, found: pa.Schema) -> None:
        self._schema = schema
        self._path = path
        self._dtype = sample_dtype(schema)
        wanted = (LABEL, *schema.dense, *schema.categorical)
        self.names = {name: self._locate(name, found) for name in wanted}
        for name in found.names:
            if (
                re.fullmatch(r"(int|cat)_\d+", name.strip().lower())
                and name not in self.names.values()
            ):
                raise InputError(
                    f"{path} has a feature too many: {name}. The model takes "
                    f"{len(schema.dense)} numeric and {len(schema.categorical)} categorical ones."
                    " Drop that column."
                )
        self.limits = {LABEL: 2, **dict(zip(schema.categorical, schema.table_sizes, strict=True))}

    def decode(self, batch: pa.RecordBatch, first_row: int) -> Array:
        samples = np.empty(batch.num_rows, self._dtype)
        samples["label"] = self._values(batch, LABEL, first_row)
        for field, names in (("dense", self._schema.dense), ("ids", self._schema.categorical)):
            by_feature = np.empty((len(names), batch.num_rows), self._dtype[field].base)
            for i, name in enumerate(names):
                by_feature[i] = self._values(batch, name, first_row)
            samples[field] = by_feature.T
        return samples

    def _locate(self, name: str, found: pa.Schema) -> str:
        matches = [field for field in found if field.name.strip().lower() == name]
        if len(matches) != 1:
            schema = self._schema
            raise InputError(
                f"{self._path} has {len(matches) or 'no'} columns named {name}. It needs one each "
                f"of {LABEL}, {schema.dense[0]}..{schema.dense[-1]} and "
                f"{schema.categorical[0]}..{schema.categorical[-1]}, and has {len(found)}: "
                f"{', '.join(found.names[:45])}."
            )
        field = matches[0]
        if not any(is_kind(field.type) for is_kind in _NUMERIC):
            raise InputError(
                f"{self._path}: {field.name} holds {field.type}, not numbers. Training takes "
                "encoded data; `hpcrec prepare` makes it from a raw log."
            )
        return str(field.name)

    def _values(self, batch: pa.RecordBatch, name: str, first_row: int) -> Array:
        column = batch.column(self.names[name])
        if column.null_count:
            row = first_row + column.is_null().index(True).as_py()
            self._refuse(row, f"{name} is null. Fill missing values in first.")
        values: Array = column.to_numpy(zero_copy_only=False)
        limit = self.limits.get(name)
        if limit is None:
            valid = np.abs(values) <= np.finfo(np.float32).max
        else:
            valid = (values >= 0) & (values < limit)
            if values.dtype.kind == "f":
                valid &= values == np.floor(values)
        if not valid.all():
            row = int(valid.argmin())
            self._refuse(first_row + row, _fault(name, values[row], limit))
        return values

    def _refuse(self, row: int, problem: str) -> NoReturn:
        raise InputError(f"{self._path}, row {row + 1}: {problem}")


def _fault(name: str, value: float, limit: int | None) -> str:
    if name == LABEL:
        return f"the label is {value}, not 0 or 1. Recode the labels."
    if limit is None:
        return f"{name} is {value}, not a finite 32-bit number. Fill or clip such values first."
    if value >= limit:
        return (
            f"{name} has id {value}, outside its table of {limit} rows. "
            "Give the table's true size in --num-embeddings-per-feature."
        )
    return f"{name} has id {value}, outside its table. Ids are whole numbers from 0 to {limit - 1}."
