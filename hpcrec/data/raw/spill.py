"""Parsed rows on disk, so that a log is parsed once although three passes need it."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcrec.arrays import Array


class Spilled(NamedTuple):
    labels: Array  # [rows]
    dense: Array  # [features, rows]
    codes: Array  # [features, rows]


class Spill:
    _FILE_ROWS = 1 << 22  # Files go as they are used up, which frees room for the output.

    def __init__(self, folder: Path) -> None:
        self.rows = 0
        self._folder = folder
        self._blocks: list[tuple[Path, int, int]] = []  # File, offset in it, first row.

    def append(self, block: Spilled) -> None:
        path = self._folder / f"spill_{self.rows // self._FILE_ROWS}"
        with path.open("ab") as file:
            self._blocks.append((path, file.tell(), self.rows))
            for array in block:
                np.save(file, array, allow_pickle=False)
        self.rows += len(block.labels)

    def read(self, start: int, end: int, discard_earlier: bool = False) -> Iterator[Spilled]:
        ends = [first for _, _, first in self._blocks[1:]] + [self.rows]
        previous = None
        for (path, offset, first), last in zip(self._blocks, ends, strict=True):
            if max(start, first) >= min(end, last):
                continue
            if discard_earlier and previous is not None and previous != path:
                previous.unlink()
            previous = path
            with path.open("rb") as file:
                file.seek(offset)
                arrays = [np.load(file, allow_pickle=False) for _ in Spilled._fields]
            yield Spilled(*(array[..., max(start - first, 0) : end - first] for array in arrays))
