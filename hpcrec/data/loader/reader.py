"""A source to batches. Each row group is decoded by one rank, which sends the samples on.

So a step holds the same samples on any number of ranks, whatever the files look like.
"""

from bisect import bisect_left
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.batch import Batch, join_samples
from hpcrec.comm.world import World
from hpcrec.data.config import ReaderConfig
from hpcrec.data.loader.order import Decoder, Piece
from hpcrec.data.loader.read_ahead import ReadAhead
from hpcrec.data.loader.records import scatter_samples
from hpcrec.data.loader.source import BURST_PIECES, MOST_ROWS_AHEAD, PIECE_ROWS, Source


class Reader:
    """Gives each rank its share of every global batch."""

    def __init__(
        self, source: Source, split: str, config: ReaderConfig, seed: int, world: World
    ) -> None:
        self.global_batch = config.global_batch(world.size)
        self.rows = int(source.group_rows.sum())
        if (limit := config.batch_limit(split)) is not None:
            self.rows = min(self.rows, limit * self.global_batch)
        self.steps = -(-self.rows // self.global_batch)
        self._decoders: list[Decoder] = []
        self._source = source
        self._shuffle_seed = seed if config.shuffle_batches and split == "train" else None
        self._threads = 1 if config.num_workers is None else config.num_workers
        self._world = world

    @property
    def rows_decoded(self) -> int:
        """By this rank, in all passes."""
        return sum(decoder.rows_decoded for decoder in self._decoders)

    def batches(self, epoch: int = 0, skipped_steps: int = 0) -> Generator[Batch, None, None]:
        """Collective. Ranks take consecutive shares of each step, at most one sample apart."""
        world, first = self._world, skipped_steps * self.global_batch
        shuffle = None if self._shuffle_seed is None else (self._shuffle_seed, epoch)
        decoder = Decoder(self._source, first, self.rows, shuffle, world.rank, world.size)
        self._decoders.append(decoder)
        pa.set_cpu_count(max(1, self._threads))
        with closing(self._read_ahead(decoder)) as ahead:
            decoded = _Decoded(iter(ahead), first, self._source.dtype)
            for start in range(first, self.rows, self.global_batch):
                stop = min(start + self.global_batch, self.rows)
                samples = decoded.take_before(stop)
                ahead.pace((stop - decoder.begin) // world.size)
                yield Batch(self._deal(samples, start, stop - start), stop - start)

    def _read_ahead(self, decoder: Decoder) -> ReadAhead:
        """Threads and ranks decode side by side only if each can finish a group before its turn."""
        ranks, group = self._world.size, int(self._source.group_rows.max(initial=0))
        threads = self._threads
        if decoder.window_rows:  # Threads that are far apart would each open a window.
            threads = min(threads, max(1, MOST_ROWS_AHEAD // max(group, 1)))
        lead = group * (threads - (ranks == 1)) + 2 * BURST_PIECES * PIECE_ROWS
        # A rank whose turn comes late has taken up to a group less than the pace says.
        lead, most = (min(rows, MOST_ROWS_AHEAD) for rows in (lead, lead + group))
        window = decoder.window_rows // ranks
        return ReadAhead(decoder.groups(), threads, lead + window, most + window)

    def _deal(self, samples: Array, start: int, size: int) -> Array:
        world = self._world
        if world.size == 1:
            return samples
        borders = start + size * np.arange(world.size + 1) // world.size
        counts = np.diff(np.searchsorted(samples["position"], borders))
        exchange = world.agree_on(counts)
        world.count("samples", exchange, samples.itemsize)
        share = world.alltoall(samples, exchange)
        if np.count_nonzero(exchange.receive_counts) <= 1:
            return share
        ordered = np.empty(len(share), share.dtype)
        scatter_samples(share, share["position"] - borders[world.rank], ordered)
        return ordered


class _Decoded:
    """This rank's samples from the position `first` on."""

    def __init__(self, pieces: Iterator[Piece], first: int, dtype: np.dtype[Any]) -> None:
        self._pieces, self._first = pieces, first
        self._rest = np.empty(0, dtype)

    def take_before(self, stop: int) -> Array:
        """Copies only samples that come from several pieces."""
        due = []
        while True:
            # numpy's search would hand over the GIL, and have to wait for it.
            cut = bisect_left(self._rest["position"], stop)
            if cut:
                due.append(self._rest[:cut])
                self._rest = self._rest[cut:]
            complete = len(self._rest) or (due and due[-1]["position"][-1] == stop - 1)
            if complete or (piece := next(self._pieces, None)) is None:
                return due[0] if len(due) == 1 else join_samples(due, self._rest.dtype)
            self._rest = piece.samples
            if len(self._rest) and self._rest["position"][0] < self._first:
                self._rest = self._rest[bisect_left(self._rest["position"], self._first) :]
