"""A chunk of a session log: its clicks, sorted so that a range of session keys is a slice."""

from bisect import bisect_left
from pathlib import Path
from typing import Any

import numpy as np

from hpcrec.arrays import Array
from hpcrec.data.raw.pieces import RawBlock
from hpcrec.data.raw.session_rows import read_clicks, session_keys
from hpcrec.data.sessions.features import Clicks
from hpcrec.data.sessions.manifest import SessionFields
from hpcrec.prepare.pack import Pack, PackWriter

_COPIES = 2  # Joined and then sorted.


class SessionCollector:
    def __init__(self, fields: SessionFields, seed: int) -> None:
        self._fields, self._seed = fields, seed
        self._blocks: list[Clicks] = []
        self.nbytes = 0

    @property
    def is_empty(self) -> bool:
        return not self._blocks

    def add(self, block: RawBlock) -> dict[int, str]:
        clicks, faults = read_clicks(block, self._fields)
        self._blocks.append(clicks)
        self.nbytes += _COPIES * _size(clicks)
        return faults

    def write(self, pack: PackWriter) -> tuple[int, Any]:
        clicks, self._blocks = Clicks.joined(self._blocks), []
        keys = session_keys(clicks.sessions, self._seed)
        order = np.argsort(keys, kind="stable")
        pack.add("keys", keys[order])
        pack.add("times", clicks.times[order])
        for column in (clicks.sessions, *clicks.values):
            pack.add_strings("text", column.take(order))
        for numbers in clicks.dense:
            pack.add("dense", numbers[order])
        return len(keys), {"bytes": _size(clicks)}


def find_keys(path: Path, rows: int, keys: tuple[int, int]) -> tuple[int, int]:
    """The rows from the first key up to the second."""
    with Pack(path) as pack:

        def key_at(row: int) -> int:
            return int(pack.read("keys", 0, row, row + 1)[0])

        start = bisect_left(range(rows), keys[0], key=key_at)
        return start, bisect_left(range(rows), keys[1], start, key=key_at)


def read_rows(path: Path, start: int, end: int) -> Clicks:
    with Pack(path) as pack:
        sessions, *values = (pack.strings("text", i, start, end) for i in range(pack.count("text")))
        return Clicks(
            sessions, pack.read("times", 0, start, end), values, read_dense(pack, start, end)
        )


def read_dense(pack: Pack, start: int, end: int) -> Array:
    features = [pack.read("dense", i, start, end) for i in range(pack.count("dense"))]
    return np.array(features, np.float32).reshape(len(features), end - start)


def _size(clicks: Clicks) -> int:
    arrays = clicks.sessions, clicks.times, *clicks.values, clicks.dense
    return sum(array.nbytes for array in arrays)
