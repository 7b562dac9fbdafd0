"""What the reader reads from: groups of rows that can be decoded independently."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from hpcrec.arrays import Array
from hpcrec.batch import sample_dtype
from hpcrec.schema import Schema

PIECE_ROWS = 1 << 13
BURST_PIECES = 8  # Decoded in a row, while their file's columns are in the CPU's caches.
MOST_ROWS_AHEAD = 1 << 20
_MOST_RANDOM_GROUPS = 1 << 20


class Source(Protocol):
    """The rows of one split, as groups that any rank can decode."""

    dtype: np.dtype[Any]
    group_rows: Array

    def read(self, group: int) -> Iterator[Array]:
        """The group's samples in order, at most PIECE_ROWS at a time.

        Threads may read different groups at the same time.
        """


class LabelledSource(Source, Protocol):
    """A source that can give its labels without its features."""

    def labels(self, group: int) -> Iterator[Array]:
        """The group's labels alone, in order."""


class FileSource(LabelledSource, Protocol):
    """A source that reads click data from files."""

    schema: Schema
    paths: list[Path]


class RandomSource:
    """Uniform ids and coin-flip labels: there is nothing to learn, only a speed to measure."""

    def __init__(self, schema: Schema, rows: int, seed: tuple[int, ...]) -> None:
        self.dtype = sample_dtype(schema)
        self._group_pieces = 1 + rows // (PIECE_ROWS * _MOST_RANDOM_GROUPS)
        starts = range(0, rows, self._group_pieces * PIECE_ROWS)
        self.group_rows: Array = np.diff([*starts, rows])
        self._id_limits = np.array([schema.table_sizes[table] for table in schema.id_tables], int)
        self._seed = seed

    def read(self, group: int) -> Iterator[Array]:
        rows = int(self.group_rows[group])
        for piece, start in enumerate(range(0, rows, PIECE_ROWS), group * self._group_pieces):
            random = np.random.default_rng([*self._seed, piece])
            samples = np.empty(PIECE_ROWS, self.dtype)
            samples["label"] = random.integers(2, size=PIECE_ROWS)
            samples["dense"] = random.standard_normal(samples["dense"].shape)
            samples["ids"] = random.integers(self._id_limits, size=samples["ids"].shape)
            yield samples[: rows - start]

    def labels(self, group: int) -> Iterator[Array]:
        return (samples["label"] for samples in self.read(group))
