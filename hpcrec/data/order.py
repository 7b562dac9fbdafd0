"""An epoch's order of samples, which the rank count never changes, and who decodes what."""

import heapq
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from hpcrec.arrays import Array
from hpcrec.batch import join_samples
from hpcrec.data.source import PIECE_ROWS, Source
from hpcrec.hashing import mix
from hpcrec.jit import kernel

WINDOW_ROWS = 1 << 19


@kernel
def permutation(count: int, seed: int, epoch: int, stream: int) -> Array:
    """Fisher-Yates on our own hash, since numpy's generators may change between releases."""
    start = mix(mix(mix(seed) + np.uint64(epoch)) + np.uint64(stream))
    order = np.arange(count)
    for i in range(count - 1, 0, -1):
        j = np.int64(mix(start + np.uint64(i)) % np.uint64(i + 1))
        order[i], order[j] = order[j], order[i]
    return order


class Decoder:
    """One rank's share of the decoding in one pass over a source.

    Shuffling permutes the groups, and then the rows within each window of the resulting stream.
    `shuffle` is (seed, epoch), or None for file order.
    """

    def __init__(
        self, source: Source, rows: int, shuffle: tuple[int, int] | None, rank: int, ranks: int
    ) -> None:
        self.rows_decoded = 0
        self._source = source
        self._rows = rows
        self._shuffle = shuffle
        self._rank, self._ranks = rank, ranks

    def pieces(self, first: int = 0) -> Iterator[Array]:
        """This rank's samples by rising position. Some may lie past the rows asked for."""
        for samples in self._pieces(first) if first < self._rows else ():
            if samples["position"][-1] >= first:
                yield samples[np.searchsorted(samples["position"], first) :]

    def _pieces(self, begin: int) -> Iterator[Array]:
        """Skips the groups that nothing from `begin` on depends on."""
        if self._shuffle is None:
            yield from self._stream(np.arange(len(self._source.group_rows)), begin, self._rows)
            return
        groups = permutation(len(self._source.group_rows), *self._shuffle, 0)
        total = int(self._source.group_rows.sum())
        end = -(-self._rows // WINDOW_ROWS) * WINDOW_ROWS
        stream = self._stream(groups, begin - begin % WINDOW_ROWS, end)
        for window, pieces in groupby(stream, lambda p: int(p["position"][0]) // WINDOW_ROWS):
            start = window * WINDOW_ROWS
            samples = join_samples(list(pieces), self._source.dtype)
            moved = permutation(min(WINDOW_ROWS, total - start), *self._shuffle, 1 + window)
            samples["position"] = start + moved[samples["position"] - start]
            order = np.argsort(samples["position"])
            for first in range(0, len(order), PIECE_ROWS):
                yield samples.take(order[first : first + PIECE_ROWS])
            del samples

    def _stream(self, groups: Array, begin: int, end: int) -> Iterator[Array]:
        """Numbers this rank's samples by their place in the stream. No piece spans two windows."""
        for group, start in self._own(groups):
            if start >= end:
                return
            if start + self._source.group_rows[group] <= begin:
                continue
            for samples in self._source.read(group):
                self.rows_decoded += len(samples)
                samples["position"] = np.arange(start, start + len(samples))
                border = WINDOW_ROWS - start % WINDOW_ROWS
                yield from filter(len, (samples[:border], samples[border : end - start]))
                start += len(samples)
                if start >= end:
                    return

    def _own(self, groups: Array) -> Iterator[tuple[int, int]]:
        """Each group goes to the rank with the fewest rows so far. Yields (group, its start)."""
        loads = [(0, rank) for rank in range(self._ranks)]
        start = 0
        for group in groups.tolist():
            rows, (load, rank) = int(self._source.group_rows[group]), loads[0]
            heapq.heapreplace(loads, (load + rows, rank))
            if rank == self._rank and rows:
                yield group, start
            start += rows
