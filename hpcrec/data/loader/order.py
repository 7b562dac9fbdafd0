"""An epoch's order of samples, which the rank count never changes, and who decodes what."""

import heapq
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from hpcrec.arrays import Array
from hpcrec.data.loader.records import scatter_samples
from hpcrec.data.loader.source import Source
from hpcrec.errors import InputError
from hpcrec.jit import kernel
from hpcrec.jit.hashing import mix

WINDOW_ROWS = 1 << 19
_CHANGED = (
    "A file of the dataset has more or fewer rows than it promised at the start. "
    "Copy or prepare the dataset again, and leave it as it is during a run."
)


@kernel
def permutation(count: int, seed: int, epoch: int, stream: int) -> Array:
    """Fisher-Yates on our own hash, since numpy's generators may change between releases."""
    start = mix(mix(mix(seed) + np.uint64(epoch)) + np.uint64(stream))
    order = np.arange(count)
    for i in range(count - 1, 0, -1):
        j = np.int64(mix(start + np.uint64(i)) % np.uint64(i + 1))
        order[i], order[j] = order[j], order[i]
    return order


class Piece(NamedTuple):
    rows: int  # That were decoded for it.
    samples: Array  # By rising position. A shuffled window comes whole, with its last piece.


class Decoder:
    """One rank's share of the decoding in one pass over a source, from the position `first` on.

    Shuffling permutes the groups, and then the rows within each window of the resulting stream.
    `shuffle` is (seed, epoch), or None for file order.
    """

    def __init__(
        self,
        source: Source,
        first: int,
        rows: int,
        shuffle: tuple[int, int] | None,
        rank: int,
        ranks: int,
    ) -> None:
        self.rows_decoded = 0
        self._source, self._shuffle = source, shuffle
        self._rank, self._ranks = rank, ranks
        # The part of the stream that the rows asked for depend on.
        self.window_rows = 0 if shuffle is None else WINDOW_ROWS
        unit = self.window_rows or 1
        self._total = int(source.group_rows.sum())
        self.begin, self._end = first - first % unit, min(rows + -rows % unit, self._total)
        self._is_empty = first >= rows
        self._spans = np.empty((0, 2), np.int64)  # Of this rank's groups in a shuffled stream.
        self._windows: dict[int, _Window] = {}
        self._lock = threading.Lock()

    def groups(self) -> Iterator[Iterator[Piece]]:
        """In order, though threads may decode them side by side.

        Some samples may lie before or past the rows asked for.
        """
        count = len(self._source.group_rows)
        if self._is_empty:
            return iter(())
        if self._shuffle is None:
            return starmap(self._pieces, self._own(np.arange(count)))
        own = list(self._own(permutation(count, *self._shuffle, 0)))
        self._spans = np.array([span for _, *span in own], np.int64).reshape(-1, 2)
        return starmap(self._pieces, own)

    def _pieces(self, group: int, start: int, stop: int) -> Iterator[Piece]:
        """The group lies between these places in the stream."""
        for samples in self._source.read(group):
            with self._lock:
                self.rows_decoded += len(samples)
            if start + len(samples) > stop:
                raise InputError(_CHANGED)
            first, last = max(start, self.begin), min(start + len(samples), self._end)
            if first < last:
                yield from self._ordered(samples[first - start : last - start], first)
            start += len(samples)
            if start >= self._end:
                return
        if start < stop:
            raise InputError(_CHANGED)

    def _ordered(self, samples: Array, start: int) -> Iterator[Piece]:
        if self._shuffle is None:
            samples["position"] = np.arange(start, start + len(samples))
            yield Piece(len(samples), samples)
            return
        while len(samples):
            number, offset = divmod(start, self.window_rows)
            part, samples = np.split(samples, [self.window_rows - offset])
            start += len(part)
            yield self._into_window(part, number, offset)

    def _into_window(self, samples: Array, number: int, offset: int) -> Piece:
        assert self._shuffle is not None
        start, stop = number * self.window_rows, offset + len(samples)
        with self._lock:
            if number not in self._windows:
                size = min(self.window_rows, self._total - start)
                moved = permutation(size, *self._shuffle, 1 + number)
                first = bisect_right(self._spans[:, 1], start)
                last = bisect_left(self._spans[:, 0], start + size)
                spans = (self._spans[first:last] - start).clip(0, size)
                self._windows[number] = _Window(moved, spans, self._source.dtype)
            window = self._windows[number]
            window.missing -= len(samples)
            if not window.missing:
                del self._windows[number]
        samples["position"] = start + window.moved[offset:stop]
        scatter_samples(samples, window.places[offset:stop], window.samples)
        # Pieces are handed out in order, so those before the last are in place by its turn.
        is_last = stop == window.last_stop
        return Piece(len(samples), window.samples if is_last else np.empty(0, samples.dtype))

    def _own(self, groups: Array) -> Iterator[tuple[int, int, int]]:
        """Each group goes to the rank with the fewest rows so far. Yields it with its span."""
        loads = [(0, rank) for rank in range(self._ranks)]
        start = 0
        for group, rows in zip(
            groups.tolist(), self._source.group_rows[groups].tolist(), strict=True
        ):
            if start >= self._end:
                return
            load, rank = loads[0]
            heapq.heapreplace(loads, (load + rows, rank))
            if rank == self._rank and rows and start + rows > self.begin:
                yield group, start, start + rows
            start += rows


class _Window:
    """One rank's samples of a window. Each goes straight to its place, so nothing is sorted."""

    def __init__(self, moved: Array, spans: Array, dtype: np.dtype[Any]) -> None:
        """`moved` has each row's new position in the window, and `spans` the rank's rows."""
        self.missing, self.last_stop = int(np.diff(spans).sum()), int(spans[-1, 1])
        self.moved = moved
        self.places = moved if self.missing == len(moved) else _places(moved, spans)
        self.samples = np.empty(self.missing, dtype)


@kernel
def _places(moved: Array, spans: Array) -> Array:
    """For each row of the spans, how many of those rows are moved before it."""
    before = np.zeros(len(moved) + 1, np.int32)
    for start, stop in spans:
        for row in range(start, stop):
            before[moved[row] + 1] = 1
    for position in range(len(moved)):
        before[position + 1] += before[position]
    places = np.empty_like(moved)
    for start, stop in spans:
        for row in range(start, stop):
            places[row] = before[moved[row]]
    return places
