"""A table of numbers in a .npy file, read some rows at a time and never unpickled."""

from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from hpcrec.arrays import Array
from hpcrec.errors import InputError


@dataclass(frozen=True)
class NpyFile:
    path: Path
    rows: int
    width: int
    dtype: np.dtype[Any]
    offset: int
    by_column: bool

    @staticmethod
    def open(path: Path) -> "NpyFile":
        try:
            array = np.lib.format.open_memmap(path, "r")
        except (ValueError, TokenError) as error:
            raise InputError(
                f"{path} is truncated, damaged or not an array of numbers. Copy it again, or save "
                f"it with a numeric dtype. ({error})"
            ) from error
        if array.dtype.kind not in "biuf" or array.ndim not in (1, 2):
            raise InputError(
                f"{path} holds {array.dtype} in the shape {array.shape}. Save it as numbers, "
                "with one row for each sample."
            )
        if path.stat().st_size > array.offset + array.nbytes:
            raise InputError(f"{path} goes on after its {len(array)} rows. Save it as one array.")
        width = array.shape[1] if array.ndim == 2 else 1
        by_column = not array.flags.c_contiguous
        return NpyFile(path, len(array), width, array.dtype, array.offset, by_column)

    def read(self, start: int, stop: int, mapped: bool = False) -> Array:
        """In the shape (stop - start, width)."""
        rows = stop - start
        if not self.by_column:
            values = self._values(start * self.width, rows * self.width, mapped)
            return values.reshape(rows, self.width)
        columns = [self._values(i * self.rows + start, rows, mapped) for i in range(self.width)]
        return np.stack(columns, axis=1)

    def _values(self, first: int, count: int, mapped: bool) -> Array:
        offset = self.offset + first * self.dtype.itemsize
        if self.path.stat().st_size < offset + count * self.dtype.itemsize:
            raise InputError(f"{self.path} was cut short during the run. Copy it again.")
        if mapped and count:
            return np.asarray(np.memmap(self.path, self.dtype, "r", offset, count))
        return np.fromfile(self.path, self.dtype, count, offset=offset)
