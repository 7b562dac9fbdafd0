"""Encoded Arrow columns to samples, checking every value on the way."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import PurePath
from typing import NoReturn

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.batch import sample_dtype
from hpcrec.data.clicks.interleaving import Interleaver
from hpcrec.data.clicks.values import first_fault
from hpcrec.errors import InputError
from hpcrec.schema import GROUP, LABEL, SEGMENT, WEIGHT, Schema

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
        lists = schema.features[0 if schema.bag_sizes else len(schema.categorical) :]
        widths = zip(schema.features, schema.feature_widths, strict=True)
        self._bag_sizes = {name: width for name, width in widths if name in lists}
        wanted = (*schema.label_columns, *schema.dense, *schema.features, *schema.metric_columns)
        self.names = {name: self._locate(name, found) for name in wanted}
        # The kernels take no nulls, which several labels may have, and only numbers and ids.
        self.apart = (*schema.label_columns * (len(schema.labels) > 1), *schema.metric_columns)
        self._interleaved = {n: stored for n, stored in self.names.items() if n not in self.apart}
        numbered = r"[ic]\d+" if {"I1", "C1"} & set(wanted) else r"(int|cat)_\d+"
        for name in sorted(self._fields.keys() - {name.lower() for name in wanted}):
            if re.fullmatch(numbered, name):
                raise InputError(
                    f"{path} has a feature too many: {name}. The model takes "
                    f"{len(schema.dense)} numeric and {len(schema.categorical)} categorical ones."
                    " Drop that column."
                )
        sizes = (schema.table_sizes[table] for table in schema.feature_tables)
        self.limits = {LABEL: 2, **dict(zip(schema.features, sizes, strict=True))}
        self._interleavers: list[Interleaver] = []

    def decode(self, batch: pa.RecordBatch, first_row: int) -> Array:
        samples = np.empty(batch.num_rows, self._dtype)
        for place, name in enumerate(self.apart):
            target = samples[name] if name in (WEIGHT, GROUP, SEGMENT) else samples[LABEL][:, place]
            target[:] = self._apart(batch[self.names[name]], name, first_row)
        with suppress(InputError):  # An earlier column may have a fault too.
            if self._fill(samples, batch, self._interleaver(batch).unreadable, first_row):
                return samples
        good = self._fill(samples, batch, self.names.values(), first_row)  # Names the first fault.
        assert good
        return samples

    def _apart(self, column: pa.Array, name: str, first_row: int) -> Array:
        values: Array = column.to_numpy(zero_copy_only=False)
        if name == GROUP:
            good = np.full(len(values), values.dtype == np.int64)
        elif name == WEIGHT:
            good = (values >= 0) & (values <= np.finfo(np.float32).max)
        elif name == SEGMENT:
            good = (values >= 0) & (values < len(self._schema.segments))
        else:
            values = values.astype(np.float32)
            good = (values == 0) | (values == 1) | np.isnan(values)
        if not good.all():
            row = int(good.argmin())
            self._refuse(first_row + row, f"{name} is {values[row]}. Prepare the dataset again.")
        return values

    def _fill(
        self, samples: Array, batch: pa.RecordBatch, slow: Collection[str], first_row: int
    ) -> bool:
        """The `slow` columns are checked and converted outside the kernels."""
        if slow:
            columns = [
                self._plain(batch[stored], name, first_row) if stored in slow else batch[stored]
                for name, stored in self._interleaved.items()
            ]
            batch = pa.record_batch(columns, list(self._interleaved.values()))
        return self._interleaver(batch).fill(samples, batch)

    def _interleaver(self, batch: pa.RecordBatch) -> Interleaver:
        found = batch.schema
        if not (known := next((one for one in self._interleavers if one.found == found), None)):
            known = Interleaver(self._schema, found, list(self._interleaved.values()))
            self._interleavers.append(known)
        return known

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
        if name in self._bag_sizes and is_list(kind):
            kind = kind.value_type
        if not any(is_kind(kind) for is_kind in _NUMERIC):
            raise InputError(
                f"{self._path}: {field.name} holds {field.type}, not numbers. Training takes "
                "encoded data; `hpcrec prepare` makes it from a raw log."
            )
        return str(field.name)

    def _plain(self, column: pa.Array, name: str, first_row: int) -> pa.Array:
        """Checks the column, and gives it a type that the kernels read. A null list is empty."""
        kind = np.int64 if name in self.limits else np.float32
        if not is_list(column.type):
            return pa.array(self._values(column, name, first_row.__add__).astype(kind, copy=False))
        lengths, most = column.value_lengths().fill_null(0).to_numpy(), self._bag_sizes[name]
        if lengths.max(initial=0) > most:
            row = int((lengths > most).argmax())
            self._refuse(
                first_row + row,
                f"{name} has {lengths[row]} ids, and its bags hold {most}. "
                "Copy or prepare the dataset again.",
            )
        ends = np.cumsum(lengths)
        ids = self._values(
            column.flatten(), name, lambda i: first_row + int(np.searchsorted(ends, i, "right"))
        )
        return pa.ListArray.from_arrays(np.append(0, ends).astype(np.int32), ids.astype(kind))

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
