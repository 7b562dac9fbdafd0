"""Which list columns make a session, and how they become fixed-width records."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcrec.arrays import Array
from hpcrec.data.sessions.config import DaysConfig
from hpcrec.data.sessions.manifest import ITEM
from hpcrec.errors import InputError

SCORING = -1  # The `step` of a sample that is not being trained on.
_ENDINGS = ("-list", "-list_seq")


@dataclass(frozen=True)
class SessionColumns:
    categorical: tuple[str, ...]  # The items' first.
    numeric: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return [*self.categorical, *self.numeric]

    def check(self, schema: pa.Schema, path: Path) -> None:
        for name in self.names:
            wanted = "ids" if name in self.categorical else "numbers"
            found = _kind(schema.field(name).type) if schema.names.count(name) == 1 else None
            if found not in (wanted, "ids"):
                raise InputError(
                    f"{path} needs one column {name} that holds lists of {wanted}, like the other "
                    "days. Write it again, or choose the columns with --side-columns."
                )


def find_columns(schema: pa.Schema, path: Path, config: DaysConfig) -> SessionColumns:
    """Lists of integers are ids, and lists of floats are numeric features."""
    kinds = {field.name: _kind(field.type) for field in schema}
    lists = [name for name, kind in kinds.items() if kind]

    def named(name: str, flag: str) -> str:
        spellings = name, *(name + ending for ending in _ENDINGS)
        for spelling in spellings:
            if spelling in lists:
                return spelling
        problem = f"has no column {name} that holds lists of ids or numbers"
        if other := next((field for field in schema if field.name in spellings), None):
            problem = f"has {other.type} in {other.name}, not lists of ids or numbers"
        raise InputError(
            f"{path} {problem}. Choose with {flag} among those it has "
            f"({', '.join(lists) or 'none'}), or encode the log with "
            "`hpcrec prepare sessions`."
        )

    item = named(config.item_column or ITEM, "--item-column")
    if kinds[item] != "ids":
        raise InputError(
            f"{path} has floats in {item}, and items must be integers. Cast the column, or choose "
            "another with --item-column."
        )
    if config.side_columns is None:
        sides = [name for name in kinds if name.endswith(_ENDINGS)]
    else:
        sides = [name for name in config.side_columns if name != "none"]
    sides = list(dict.fromkeys(named(name, "--side-columns") for name in sides))
    return SessionColumns(
        (item, *(name for name in sides if name != item and kinds[name] == "ids")),
        tuple(name for name in sides if name != item and kinds[name] == "numbers"),
    )


def _kind(column: pa.DataType) -> str | None:
    if not isinstance(column, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return None
    if pa.types.is_integer(column.value_type):
        return "ids"
    return "numbers" if pa.types.is_floating(column.value_type) else None


class SessionRecords:
    """A record holds a session's last events from its start, and then zeros."""

    def __init__(
        self, columns: SessionColumns, table_sizes: tuple[int, ...], span: int, shortest: int = 2
    ) -> None:
        self._shortest = shortest
        self.columns, self.table_sizes, self.span = columns, table_sizes, span
        id_type = np.int32 if max(table_sizes) <= 1 << 31 else np.int64
        fields = [
            ("position", np.int64),
            ("step", np.int64),  # This and the weight of its loss are set for training.
            ("weight", np.float32),
            ("length", np.int32),  # 0 for a session with nothing to predict.
            ("ids", id_type, (span, len(columns.categorical))),
            ("numbers", np.float32, (span, len(columns.numeric))),
        ]
        self.dtype: np.dtype[Any] = np.dtype(fields, align=True)

    def decode(self, batch: pa.RecordBatch, path: Path, first_row: int) -> Array:
        """Item 0 is padding, wherever it stands."""
        items = self.columns.categorical[0]
        given = _lengths(batch[items])
        rows = np.repeat(np.arange(len(batch)), given)
        events = np.flatnonzero(_values(batch[items], 0) != 0)
        lengths = np.bincount(rows[events], minlength=len(batch))
        ages = np.cumsum(lengths)[rows[events]] - 1 - np.arange(len(events))
        lengths = np.where(lengths >= self._shortest, np.minimum(lengths, self.span), 0)
        places = lengths[rows[events]] - 1 - ages
        events, places = events[places >= 0], places[places >= 0]
        rows = rows[events]

        def values_of(name: str, null: float) -> Array:
            if len(uneven := np.flatnonzero(_lengths(batch[name]) != given)):
                raise InputError(
                    f"{path}, row {first_row + uneven[0]}: {name} and {items} differ in length. "
                    "Give each item one value, or leave the column out with --side-columns."
                )
            return _values(batch[name], null)[events]

        def refuse(name: str, values: Array, bad: Array, problem: str) -> None:
            if bad.any():
                row, value = first_row + rows[bad.argmax()], values[bad.argmax()]
                raise InputError(f"{path}, row {row}: {name} has {value}, {problem}")

        records = np.zeros(len(batch), self.dtype)
        records["step"], records["length"] = SCORING, lengths
        for table, name in enumerate(self.columns.categorical):
            ids, size = values_of(name, 0), self.table_sizes[table]
            problem = f"outside its table of {size} rows. Check the file, and any sizes you gave."
            refuse(name, ids, (ids < 0) | (ids >= size), problem)
            records["ids"][rows, places, table] = ids
        for feature, name in enumerate(self.columns.numeric):
            numbers = values_of(name, np.nan)
            usable = np.abs(numbers) <= np.finfo(np.float32).max
            refuse(name, numbers, ~usable, "or a null. Fill and normalize the numeric features.")
            records["numbers"][rows, places, feature] = numbers
        return records


def item_events(lists: pa.Array) -> tuple[Array, Array]:
    """The length of each list of items, and the items end to end, both without the padding."""
    rows, items = np.repeat(np.arange(len(lists)), _lengths(lists)), _values(lists, 0)
    return np.bincount(rows[items != 0], minlength=len(lists)), items[items != 0].astype(np.int64)


def _lengths(column: pa.Array) -> Array:
    return pc.list_value_length(column).fill_null(0).to_numpy()


def _values(column: pa.Array, null: float) -> Array:
    values = column.flatten()
    if isinstance(null, float):
        values = values.cast(pa.float64(), safe=False)
    return values.fill_null(null).to_numpy()
