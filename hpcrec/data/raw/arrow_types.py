"""Arrow has many types for one kind of value. This leaves one of each kind, for the readers."""

import json
import re
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcrec.data.raw.text.values import spell_bytes
from hpcrec.errors import InputError

_LISTS = ("list", "large_list", "fixed_size_list", "list_view", "large_list_view")
_UUID, _PERIOD = "arrow.uuid", "pandas.period"
_DAY_SECONDS = 86_400


class _Period(pa.ExtensionType):  # type: ignore[misc]
    """Stands in for pandas's type, which Arrow knows only once pandas has used it."""

    def __init__(self, metadata: bytes) -> None:
        self._metadata = metadata
        super().__init__(pa.int64(), _PERIOD)

    def __arrow_ext_serialize__(self) -> bytes:
        return self._metadata

    @classmethod
    def __arrow_ext_deserialize__(cls, storage: pa.DataType, metadata: bytes) -> "_Period":
        return cls(metadata)


def stored_column(batch: pa.RecordBatch, name: str) -> pa.Array:
    """With the type that its file gives it, whatever this process has imported."""
    notes = batch.schema.field(name).metadata or {}
    if notes.get(b"ARROW:extension:name") == _PERIOD.encode() and batch[name].type == pa.int64():
        return _Period(notes.get(b"ARROW:extension:metadata", b"")).wrap_array(batch[name])
    return batch[name]


def plain(column: pa.Array) -> pa.Array:
    """Without dictionaries, runs, views and extension types, and with one type of list.

    UUIDs and periods stay, as their bytes alone would not be recognized.
    """
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name in (_UUID, _PERIOD):
            return column
        is_boolean = kind.extension_name == "arrow.bool8"
        return column.storage.cast(pa.bool_()) if is_boolean else plain(column.storage)
    if pa.types.is_dictionary(kind):
        return plain(column.dictionary).take(column.indices)
    if pa.types.is_run_end_encoded(kind):
        runs = np.searchsorted(column.run_ends, column.offset + np.arange(len(column)), "right")
        return plain(column.values).take(runs)
    # By name, since older versions of Arrow lack the views.
    name = str(kind).partition("<")[0]
    if name in ("string_view", "binary_view"):
        return column.cast(pa.large_string() if name == "string_view" else pa.large_binary())
    if name in _LISTS:
        ends = np.cumsum(np.append(0, pc.list_value_length(column).fill_null(0)), dtype=np.int32)
        return pa.ListArray.from_arrays(ends, plain(column.flatten()), mask=column.is_null())
    if pa.types.is_struct(kind) and kind.num_fields:
        children = [*map(plain, column.flatten())]
        return pa.StructArray.from_arrays(children, [f.name for f in kind], mask=column.is_null())
    return column


def kept_type(kind: pa.DataType) -> pa.DataType:
    """For a copy of a column: its own type, unless that is only a way to lay values out."""
    is_layout = re.search(r"_view|dictionary<|run_end_encoded<|arrow\.bool8", str(kind))
    kind = plain(pa.nulls(0, kind)).type if is_layout else kind
    return pa.string() if pa.types.is_large_string(kind) else kind


def with_common_spelling(column: pa.Array) -> pa.Array:
    """As text, for the types that Arrow would spell as no other tool does. Others stay."""
    kind = column.type
    if getattr(kind, "extension_name", None) == _UUID:
        return map_distinct(column.storage, lambda value: str(uuid.UUID(bytes=value)))
    if getattr(kind, "extension_name", None) == _PERIOD:
        return _spell_periods(column)
    if pa.types.is_timestamp(kind):
        return column.cast(pa.timestamp(kind.unit))  # In UTC.
    if pa.types.is_duration(kind):
        per_second = int(np.timedelta64(1, "s") / np.timedelta64(1, kind.unit))
        return map_distinct(column.cast(pa.int64()), lambda n: _spell_duration(n, per_second))
    if pa.types.is_decimal(kind):
        return map_distinct(column, _spell_decimal) if kind.scale else column
    if kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind):
        return map_distinct(column, spell_bytes)
    return column


def map_distinct(column: pa.Array, spell: Callable[[Any], str]) -> pa.Array:
    """Python sees each distinct value once. Nulls stay."""
    if pa.types.is_decimal(column.type) and column.type.bit_width < 128:  # Arrow cannot hash them.
        column = column.cast(pa.decimal128(column.type.precision, column.type.scale))
    encoded = column.dictionary_encode()
    texts = pa.array(map(spell, encoded.dictionary.to_pylist()), pa.large_string())
    return texts.take(encoded.indices)


def _spell_periods(column: pa.Array) -> pa.Array:
    """As pandas writes them to CSV."""
    try:
        import pandas as pd

        unit = json.loads(column.type.__arrow_ext_serialize__())["freq"]
        return map_distinct(column.storage, lambda count: str(pd.Period(ordinal=count, freq=unit)))
    except (ImportError, ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"a column holds periods of pandas, which cannot be read ({error}). Store it as text, "
            "or pip install pandas."
        ) from error


def _spell_decimal(number: Any) -> str:
    text = f"{number:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _spell_duration(count: int, per_second: int) -> str:
    """As pandas does."""
    seconds, fraction = divmod(count, per_second)
    days, seconds = divmod(seconds, _DAY_SECONDS)
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{days} days {'+' * (days < 0)}{clock}.{fraction * (10**9 // per_second):09}"
