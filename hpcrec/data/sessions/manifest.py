"""The layout of a prepared dataset of sessions, and the manifest that describes it."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hpcrec.data.clicks.manifest import (
    PREPARE_AGAIN,
    CategoricalFeature,
    DenseFeature,
    is_prepared,
    vocabulary_path,
)
from hpcrec.data.raw.config import Repeats
from hpcrec.data.raw.rules import ReadingRules
from hpcrec.data.sessions.folders import MANIFEST
from hpcrec.storage.versioned import Format

SESSION_ID = "session_id"
ITEM, WEEKDAY, AGE = "item_id", "et_dayofweek_sin", "product_recency_days_log_norm"
FIRST_SEEN = "first_seen"  # A column of the items' vocabulary, null for the reserved ids.

BY_DAY = "days"  # The split that makes day folders. Any other cuts each user's history.

_FORMAT = Format("hpcrec-sessions", 2, PREPARE_AGAIN)


@dataclass(frozen=True)
class SessionFields(ReadingRules):
    """Which columns of a raw log make sessions, and how their cells are read."""

    source: str
    session: str
    time: str  # Empty if the order of the files holds.
    item: str
    categorical: tuple[str, ...]
    dense: tuple[str, ...]
    dense_transform: tuple[str, ...]
    max_length: int | None
    time_format: str | None
    time_unit: str | None
    decimal_comma: bool
    missing_values: tuple[str, ...]
    ignore_case: bool = False  # Of items and side values.
    repeats: Repeats = "drop-consecutive"
    # The columns of --item-features.
    item_categorical: tuple[str, ...] = ()
    item_dense: tuple[str, ...] = ()
    time_offset: str | None = None  # A column that orders the clicks of one time.

    @property
    def names(self) -> tuple[str, ...]:
        return (self.session, self.item)

    @property
    def columns(self) -> tuple[str, ...]:
        """The log's. If it has no times, the session stands in their place."""
        sides = (*self.categorical, *self.dense, *filter(None, [self.time_offset]))
        return (self.session, self.time or self.session, self.item, *sides)

    @property
    def tables(self) -> tuple[str, ...]:
        """The names of the features that have ids."""
        return (ITEM, *self.categorical, *self.item_categorical)

    @property
    def numbers(self) -> tuple[str, ...]:
        """The names of the numeric features that are read, and not made from the times."""
        return (*self.dense, *self.item_dense)


@dataclass(frozen=True)
class Day:
    number: int
    sessions: list[int]  # In train, valid and test.


@dataclass(frozen=True)
class SessionManifest:
    """sessions.json: a prepared dataset's features and days, and how its log was read."""

    reading: SessionFields
    categorical: list[CategoricalFeature]  # The items first.
    numeric: list[DenseFeature]  # In day folders, the weekday and the item's age come first.
    first_day: str  # The date of day 1, in UTC. Empty if there are no days.
    days: list[Day]
    freq_threshold: int
    max_size: int | None
    extends: list[list[int]]  # The table sizes of each dataset that this one extends.
    statistics: dict[str, Any]
    split: str = BY_DAY  # Or "leave-one-out", "given", or the times of --split-at.
    forget_after: int | None = None
    # Of each dataset's vocabularies since the first --forget-after, ending with this one's.
    vocabulary_digests: list[str] = field(default_factory=list)

    @property
    def table_sizes(self) -> dict[str, int]:
        """By stored column."""
        return {list_column(feature.name): feature.size for feature in self.categorical}

    def vocabulary_path(self, folder: Path, table: int = 0) -> Path:
        return table_path(folder, self.reading, table)

    def write(self, folder: Path) -> None:
        _FORMAT.write(folder / MANIFEST, self)


def list_column(feature: str) -> str:
    return f"{feature}-list"


def table_path(folder: Path, fields: SessionFields, table: int) -> Path:
    """Of its vocabulary. Not every column's name is fit for a file."""
    name = fields.tables[table]
    return vocabulary_path(folder, name if re.fullmatch(r"\w{1,50}", name) else f"table-{table}")


def read_session_manifest(folder: Path) -> SessionManifest | None:
    """None for a folder that `prepare` never wrote sessions to."""
    return _FORMAT.read(folder / MANIFEST, _from_json) if is_prepared(folder, MANIFEST) else None


def _from_json(content: dict[str, Any]) -> SessionManifest:
    reading: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in content["reading"].items()
    }
    content.update(
        reading=SessionFields(**reading),
        categorical=[CategoricalFeature(**feature) for feature in content["categorical"]],
        numeric=[DenseFeature(**feature) for feature in content["numeric"]],
        days=[Day(**day) for day in content["days"]],
    )
    return SessionManifest(**content)
