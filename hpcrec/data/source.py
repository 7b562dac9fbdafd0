"""What the reader reads from: groups of rows that can be decoded independently."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from hpcrec.arrays import Array
from hpcrec.batch import sample_dtype
from hpcrec.schema import Schema

PIECE_ROWS = 1 << 13


class Source(Protocol):
    dtype: np.dtype[Any]
    group_rows: Array

    def read(self, group: int) -> Iterator[Array]:
        """The group's samples in order, at most PIECE_ROWS at a time."""


class RandomSource:
    """Uniform ids and coin-flip labels: there is nothing to learn, only a speed to measure."""

    def __init__(self, schema: Schema, rows: int, seed: tuple[int, ...]) -> None:
        self.dtype = sample_dtype(schema)
        self.group_rows: Array = np.diff([*range(0, rows, PIECE_ROWS), rows])
        self._schema = schema
        self._seed = seed

    def read(self, group: int) -> Iterator[Array]:
        random = np.random.default_rng([*self._seed, group])
        samples = np.empty(PIECE_ROWS, self.dtype)
        samples["label"] = random.integers(2, size=PIECE_ROWS)
        samples["dense"] = random.standard_normal(samples["dense"].shape)
        samples["ids"] = random.integers(self._schema.table_sizes, size=samples["ids"].shape)
        yield samples[: self.group_rows[group]]
