"""Warns when far more of a column is unseen than in validation: the sign of another spelling.

A manifest's statistics keep each column's share in validation, for the dataset and for each one
that it extends. The shares come from a few row groups, spread over the split.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.clicks.manifest import (
    NULL_ID,
    RESERVED_IDS,
    UNKNOWN_ID,
    Manifest,
    read_manifest,
    vocabulary_path,
)
from hpcrec.data.clicks.parquet import reading
from hpcrec.data.digests import encodings
from hpcrec.data.raw.text.cells import Cells
from hpcrec.data.sessions.folders import TEST, TRAIN, VALID
from hpcrec.data.sessions.manifest import SessionManifest, read_session_manifest
from hpcrec.data.unseen import KnownIds
from hpcrec.data.vocabulary_history import assigned_after
from hpcrec.data.vocabulary_index import FIRST_IDS, VocabularyIndex
from hpcrec.schema import SPLITS
from hpcrec.storage.arrow_files import ParquetReader

Shares = dict[str, float]  # By the column's name in the raw log.

_STORED = "unseen_in_validation"
_MOST_FILES, _ROWS_OF_A_FILE = 4, 1 << 14
_FEWEST_VALUES = 20
_WITHOUT_VALIDATION = 0.9


class Unseen(NamedTuple):
    """Of one column. Missing values do not count."""

    unseen: int
    values: int
    usual: float | None  # The share in validation.
    example: str | None = None
    known: str | None = None

    @property
    def is_alarming(self) -> bool:
        if self.values < _FEWEST_VALUES:
            return False
        share, usual = self.unseen / self.values, self.usual
        if usual is None:
            return share > _WITHOUT_VALIDATION
        return share > usual + 0.1 and (share > 2 * usual + 0.2 or 1 - share < (1 - usual) / 4)

    def warning(self, column: str) -> str:
        against = "" if self.usual is None else f", against {self.usual:.0%} in validation"
        pairs = ("An unseen one", self.example), ("A known one", self.known)
        shown = "".join(f" {title} is {value[:60]!r}." for title, value in pairs if value)
        return (
            f"{self.unseen / self.values:.0%} OF THE VALUES IN {column!r} ARE UNSEEN{against}."
            f"{shown} Check that this is the same column, and spelled as it was in training."
        )


class UnseenValues(dict[str, Unseen]):
    """What `predict` has met so far, by column."""

    def note(
        self, column: str, values: Cells, ids: Array, index: VocabularyIndex, usual: float | None
    ) -> None:
        rows = (ids == UNKNOWN_ID).nonzero()[0]
        shown = (values.text(rows[0]), index.example) if len(rows) else ()
        self.add({column: Unseen(len(rows), int(np.count_nonzero(ids != NULL_ID)), usual, *shown)})

    def add(self, other: Mapping[str, Unseen]) -> None:
        for column, new in other.items():
            if (old := self.get(column)) is None:
                self[column] = new
                continue
            unseen, values = old.unseen + new.unseen, old.values + new.values
            self[column] = (old if old.unseen else new)._replace(unseen=unseen, values=values)

    def counts(self) -> Counter[str]:
        return Counter({column: found.unseen for column, found in self.items()})

    def warnings(self) -> list[str]:
        return [found.warning(column) for column, found in self.items() if found.is_alarming]


class RawTable(NamedTuple):
    """A table of a prepared dataset, under its column's name in the raw log."""

    column: str
    stored: str  # Its column in the dataset's files.
    vocabulary: Path


def usual_shares(manifest: Manifest | SessionManifest, extension: int = -1) -> Shares:
    """Empty for a dataset without held-out rows, or from before they were stored."""
    stored: list[Shares] = manifest.statistics.get(_STORED, [])
    return ([{}] * (len(manifest.extends) + 1 - len(stored)) + stored)[extension]


def with_usual_shares(manifest: Any, folder: Path, earlier: Any) -> Any:
    """Takes the manifest of the whole dataset in `folder`, and that of the one that it extends."""
    ids = _sample(manifest, folder, "validation") or _sample(manifest, folder, "test")
    shares = {}
    for table, own in zip(tables_of(manifest, folder), ids, strict=False):
        if values := np.count_nonzero(own != NULL_ID):
            shares[table.column] = round(float(np.count_nonzero(own == UNKNOWN_ID) / values), 4)
    line = [*(earlier.statistics.get(_STORED, []) if earlier else ()), shares]
    return dataclasses.replace(manifest, statistics=manifest.statistics | {_STORED: line})


def warnings_for_a_run(folder: Path, encoding: str | None) -> Iterator[str]:
    """About the held-out rows in `folder`, for a run whose dataset had that digest."""
    manifest = read_manifest(folder) or read_session_manifest(folder)
    if manifest is not None and encoding in (line := encodings(manifest)):
        extension = len(line) - 1 - line[::-1].index(encoding)
        yield from unseen_warnings(manifest, folder, extension, SPLITS[1:])


def unseen_warnings(
    manifest: Manifest | SessionManifest, folder: Path, extension: int, splits: Sequence[str]
) -> Iterator[str]:
    """One for each column of which, in any of these splits, that extension knew far too little."""
    tables, usual = tables_of(manifest, folder), usual_shares(manifest, extension)
    sizes = [*manifest.extends, [feature.size for feature in manifest.categorical]][extension]
    samples = [*filter(None, (_sample(manifest, folder, split) for split in splits))]
    for number, (table, size) in enumerate(zip(tables, sizes, strict=True)):
        is_own = extension == len(manifest.extends)
        renewed = np.empty(0, int) if is_own else assigned_after(table.vocabulary, extension, size)
        for ids in (sample[number] for sample in samples):
            is_new, is_read = KnownIds([size], [renewed]).lacks(0, ids), ids >= RESERVED_IDS
            unseen = np.count_nonzero(is_new | (ids == UNKNOWN_ID))
            values = np.count_nonzero(ids != NULL_ID)
            if (found := Unseen(int(unseen), int(values), usual.get(table.column))).is_alarming:
                first = np.setdiff1d(np.arange(RESERVED_IDS, min(size, FIRST_IDS)), renewed)
                new, known = (
                    _value(table.vocabulary, own) for own in (ids[is_new & is_read], first)
                )
                yield found._replace(example=new, known=known).warning(table.column)
                break


def tables_of(manifest: Manifest | SessionManifest, folder: Path) -> list[RawTable]:
    if isinstance(manifest, Manifest):
        features = manifest.categorical
        return [
            RawTable(f.column or f.name, f.name, vocabulary_path(folder, f.name)) for f in features
        ]
    pairs = enumerate(zip(manifest.categorical, manifest.table_sizes, strict=True))
    return [
        RawTable(feature.column or feature.name, stored, manifest.vocabulary_path(folder, table))
        for table, (feature, stored) in pairs
    ]


def _sample(manifest: Manifest | SessionManifest, folder: Path, split: str) -> list[Array]:
    """Some ids of each table. Empty if the split has no rows."""
    number = SPLITS.index(split)
    if isinstance(manifest, Manifest):
        paths = [folder / split / part.file for part in manifest.splits[split]]
    else:
        folders = [folder / str(day.number) for day in manifest.days if day.sessions[number]]
        paths = [one / (TRAIN, VALID, TEST)[number] for one in folders or [folder]]
    names, batches = [table.stored for table in tables_of(manifest, folder)], []
    for path in filter(Path.exists, paths[:: -(-len(paths) // _MOST_FILES) or 1]):
        with reading(path), ParquetReader(path) as file:
            first = next(file.iter_batches(_ROWS_OF_A_FILE, None, names, use_threads=False), None)
            batches += [first] if first else []
    if not batches:
        return []
    return [np.concatenate([_flat(batch[name]) for batch in batches]) for name in names]


def _flat(column: pa.Array) -> Array:
    ids: Array = (column.flatten() if pa.types.is_list(column.type) else column).to_numpy()
    return ids


def _value(vocabulary: Path, ids: Array) -> str | None:
    """That of the lowest of these ids."""
    if not len(ids):
        return None
    row = int(ids.min())
    with reading(vocabulary), ParquetReader(vocabulary) as file:
        for group in range(file.num_row_groups):
            if row < (rows := file.metadata.row_group(group).num_rows):
                value: str | None = file.read_row_group(group, ["value"])["value"][row].as_py()
                return value
            row -= rows
    return None
