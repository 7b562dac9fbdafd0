"""Sorts more records than memory holds into numbered ranges, through one temporary file."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from hpcrec.arrays import Array

_WAITING_BYTES = 16 << 20


class Spill:
    """Each range has its own stretch of a sparse file, so only the records take disk space."""

    def __init__(self, folder: Path, dtype: np.dtype[Any], capacities: Array) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._dtype = dtype
        self._borders = np.append(0, np.cumsum(capacities))
        self._ends = self._borders[:-1].copy()
        self._waiting: list[tuple[Array, Array]] = []
        self._waiting_bytes = 0

    def add(self, ranges: Array, records: Array) -> None:
        self._waiting.append((ranges, records.view(np.dtype((np.void, self._dtype.itemsize)))))
        self._waiting_bytes += records.nbytes
        if self._waiting_bytes >= _WAITING_BYTES:
            self._flush()

    def read(self, range_: int) -> Array:
        """In the order in which they were added."""
        self._flush()
        start, end = self._borders[range_], self._ends[range_]
        self._file.seek(start * self._dtype.itemsize)
        return np.frombuffer(self._file.read((end - start) * self._dtype.itemsize), self._dtype)

    def close(self) -> None:
        with suppress(OSError):  # It would write what a full disk has left in its buffer.
            self._file.close()

    def _flush(self) -> None:
        if not self._waiting:
            return
        ranges, records = map(np.concatenate, zip(*self._waiting, strict=True))
        self._waiting, self._waiting_bytes = [], 0
        order = np.argsort(ranges, kind="stable")
        present, starts = np.unique(ranges[order], return_index=True)
        for range_, own in zip(present, np.split(order, starts[1:]), strict=False):
            self._file.seek(self._ends[range_] * self._dtype.itemsize)
            self._ends[range_] += len(own)
            assert self._ends[range_] <= self._borders[range_ + 1], "a range has overflowed"
            self._file.write(records[own].view(np.uint8).data)
