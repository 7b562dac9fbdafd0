"""The layout of a prepared dataset, and the manifest that describes it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hpcrec.errors import InputError
from hpcrec.options import from_json
from hpcrec.schema import LABEL, SPLITS, Schema
from hpcrec.storage.versioned import Format

MANIFEST = "manifest.json"
VOCABULARY = "vocabulary"
BAD_ROWS = "bad_rows.jsonl"
STAGING = ".preparing"  # Where `prepare` works, and what marks a dataset as unfinished.

NULL_ID, UNKNOWN_ID = 0, 1
RESERVED_IDS = 2

PREPARE_AGAIN = "Prepare the dataset again, or move the file away if another tool wrote it."

_FORMAT = Format("hpcrec-dataset", 3, PREPARE_AGAIN)
_LATER_KEYS = (
    "reading", "hash_buckets", "extends", "statistics", "columns", "forget_after",
    "vocabulary_digests",
)  # fmt: skip


@dataclass(frozen=True)
class DenseFeature:
    """A numeric column, with the mean and deviation that scale it."""

    name: str
    mean: float
    std: float
    column: str | None = None  # In the raw log, if the layout does not fix it.


@dataclass(frozen=True)
class CategoricalFeature:
    """A categorical column and the size of its table."""

    name: str
    size: int
    column: str | None = None
    bag_size: int | None = None  # Of a multi-hot feature, stored as lists: the longest.


@dataclass(frozen=True)
class Part:
    file: str
    rows: int


@dataclass(frozen=True)
class Manifest:
    """manifest.json: a prepared dataset's features and files, and how its log was read."""

    source: str  # The raw layout, which also fixes how raw text becomes values.
    dense_transform: list[str]
    dense: list[DenseFeature]
    categorical: list[CategoricalFeature]
    freq_threshold: int
    max_size: int | None
    splits: dict[str, list[Part]]
    reading: dict[str, Any] = field(default_factory=dict)  # How to read more rows of the log.
    hash_buckets: int | None = None
    # The table sizes of each dataset that this one extends, oldest first. If there are any, ids
    # no longer go by falling count.
    extends: list[list[int]] = field(default_factory=list)
    statistics: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)  # The rest of the schema's fields.
    forget_after: int | None = None
    # Of each dataset's vocabularies since the first --forget-after, ending with this one's.
    vocabulary_digests: list[str] = field(default_factory=list)

    @property
    def schema(self) -> Schema:
        columns = self.columns or {"labels": [self.reading.get("label", LABEL)]}
        names = [one.column or one.name for one in self.categorical]
        names += self.reading.get("histories", ())
        return schema_of(self.dense, self.categorical, columns | {"names_in_log": names})

    def write(self, folder: Path) -> None:
        _FORMAT.write(folder / MANIFEST, self)


def schema_of(
    dense: Sequence[DenseFeature], tables: Sequence[CategoricalFeature], columns: dict[str, Any]
) -> Schema:
    bags = [feature.bag_size for feature in tables]
    features = {
        "dense": [feature.name for feature in dense],
        "categorical": [feature.name for feature in tables],
        "table_sizes": [feature.size for feature in tables],
        "bag_sizes": [size or 1 for size in bags] if any(bags) else [],
    }
    return from_json(Schema, columns | features)


def read_manifest(folder: Path) -> Manifest | None:
    """None for a folder that `prepare` never wrote to."""
    return _FORMAT.read(folder / MANIFEST, _from_json) if is_prepared(folder, MANIFEST) else None


def is_prepared(folder: Path, manifest: str) -> bool:
    """Refuses a folder that `prepare` has not finished."""
    if not (found := (folder / manifest).exists()) and (folder / STAGING).exists():
        raise InputError(f"{folder} is only half prepared. Run `hpcrec prepare` again.")
    return found


def _from_json(content: dict[str, Any]) -> Manifest:
    return Manifest(
        source=content["source"],
        dense_transform=content["dense_transform"],
        dense=[DenseFeature(**feature) for feature in content["dense"]],
        categorical=[CategoricalFeature(**feature) for feature in content["categorical"]],
        freq_threshold=content["freq_threshold"],
        max_size=content["max_size"],
        splits={name: [Part(**part) for part in content["splits"][name]] for name in SPLITS},
        **{name: content[name] for name in _LATER_KEYS if name in content},
    )


def vocabulary_path(folder: Path, feature: str) -> Path:
    return folder / VOCABULARY / f"{feature}.parquet"


def in_numeric_order(paths: list[Path]) -> list[Path]:
    """part_2 before part_10."""

    def key(path: Path) -> list[str | int]:
        pieces = re.split(r"(\d+)", str(path))
        return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)]

    return sorted(paths, key=key)
