"""Writes each session's best items to Parquet."""

from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.sessions.manifest import SESSION_ID
from hpcrec.models.sessions.ranking import NO_ITEM
from hpcrec.storage.arrow_files import ParquetWriter


class Vocabulary(Protocol):
    def take(self, ids: Array, /) -> pa.Array: ...


def listed(ids: Array, scores: Array, vocabulary: Vocabulary | None) -> dict[str, pa.Array]:
    """A ranking as list columns. With a vocabulary, items are the user's own."""
    found = ids != NO_ITEM
    offsets = pa.array(np.append(0, np.cumsum(found.sum(1))), pa.int32())
    columns = {"items": _named(ids[found], vocabulary), "scores": pa.array(scores[found])}
    return {name: pa.ListArray.from_arrays(offsets, values) for name, values in columns.items()}


def _named(ids: Array, vocabulary: Vocabulary | None) -> pa.Array:
    return pa.array(ids, pa.int64()) if vocabulary is None else vocabulary.take(ids)


class PredictionWriter:
    def __init__(
        self, path: Path, k: int, sessions: pa.ChunkedArray, vocabulary: pa.Array | None
    ) -> None:
        """`sessions` names each row of the scored file, and `vocabulary` each id."""
        self._k, self._sessions, self._vocabulary = k, sessions, vocabulary
        none = np.empty(0, np.int64)
        empty = self._table(none, none, none[:, None], np.empty((0, 1)))
        self._writer = ParquetWriter(path, empty.schema)

    def add(self, rows: Array, scores: Array) -> None:
        best = (scores[name][:, : self._k] for name in ("items", "scores"))
        self._writer.write_table(self._table(rows, scores["target"].copy(), *best))

    def close(self) -> None:
        self._writer.close()

    def _table(self, rows: Array, targets: Array, ids: Array, scores: Array) -> pa.Table:
        return pa.table(
            {
                SESSION_ID: self._sessions.take(rows),
                "target": _named(targets, self._vocabulary),
                **listed(ids, scores, self._vocabulary),
            }
        )
