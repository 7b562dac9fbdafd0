"""Shuffles rows that do not fit in memory. A row's place follows from the seed and its number."""

from functools import partial
from pathlib import Path

import numpy as np

from hpcrec.arrays import Array
from hpcrec.jit import kernel
from hpcrec.jit.hashing import mix
from hpcrec.prepare.clicks.encoder import Encoder
from hpcrec.prepare.pack import Pack, PackWriter
from hpcrec.prepare.work import Work, WorkItem

_ROUNDS = 6
_FEWEST_FILES = 16  # So that ranks can share a small input too.


class Shuffle:
    """Each stretch of rows is sorted by where they go. A window then has a slice in each."""

    def __init__(
        self, encoder: Encoder, rows: int, group: int, part: int, seed: int, work: Work
    ) -> None:
        """`group` and `part` are the rows in those, which are powers of two."""
        self._encoder, self._rows, self._seed, self._work = encoder, rows, seed, work
        fitting = max(group, work.budget.bytes // (12 * encoder.width + 64))
        self._window = min(part, 1 << fitting.bit_length() - 1)
        self._starts = range(0, rows, min(fitting, max(group, rows // _FEWEST_FILES)))
        self._in_hand: tuple[int, Array] | None = None

    def tasks(self) -> list[WorkItem]:
        return [
            self._work.pack_task(self._path(i), 1, partial(self._sort, i)) for i in self._starts
        ]

    def encode(self, start: int, end: int) -> Array:
        """Within one group."""
        window, first = divmod(start, self._window)
        if self._in_hand is None or self._in_hand[0] != window:
            self._in_hand = None
            self._in_hand = window, self._gather(window)
        return np.ascontiguousarray(self._in_hand[1][first : first + end - start].T)

    def _sort(self, start: int, pack: PackWriter) -> None:
        end = min(start + self._starts.step, self._rows)
        targets = destinations(start, end, self._rows, self._seed)
        order = np.argsort(targets)
        pack.add("rows", self._encoder.encode(start, end).T[order])
        pack.add("targets", targets := targets[order])
        pack.add(
            "cuts", np.searchsorted(targets, range(0, self._rows + self._window, self._window))
        )

    def _gather(self, window: int) -> Array:
        width = self._encoder.width
        rows = np.empty((self._window, width), np.int32)
        for stretch in self._starts:
            with Pack(self._path(stretch)) as pack:
                start, end = pack.read("cuts", 0, window, window + 2).tolist()
                places = pack.read("targets", 0, start, end) - window * self._window
                rows[places] = pack.read("rows", 0, start * width, end * width).reshape(-1, width)
        return rows

    def _path(self, start: int) -> Path:
        return self._work.folder / f"shuffled.{start}"


@kernel
def destinations(start: int, end: int, count: int, seed: int) -> Array:
    """Part of a permutation of `count`: a Feistel network, applied until it lands within."""
    half = np.uint64(1)
    while np.int64(1) << np.int64(half + half) < count:
        half += np.uint64(1)
    mask, targets = (np.uint64(1) << half) - np.uint64(1), np.empty(end - start, np.int64)
    for row in range(start, end):
        place = np.uint64(row)
        while True:
            left, right, key = place >> half, place & mask, mix(seed)
            for _ in range(_ROUNDS):
                key = mix(key)
                left, right = right, left ^ (mix(right + key) & mask)
            place = left << half | right
            if np.int64(place) < count:
                break
        targets[row - start] = place
    return targets
