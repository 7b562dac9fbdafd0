"""A source to batches. Each row group is decoded by one rank, which sends the samples on.

So a step holds the same samples on any number of ranks, whatever the files look like.
"""

from collections.abc import Generator
from contextlib import closing

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.batch import Batch, join_samples
from hpcrec.comm.world import World
from hpcrec.data.config import ReaderConfig
from hpcrec.data.order import Decoder
from hpcrec.data.read_ahead import ReadAhead
from hpcrec.data.source import PIECE_ROWS, Source

_FEWEST_PIECES_AHEAD, _MOST_PIECES_AHEAD = 16, 128


class Reader:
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
        self._threads = config.num_workers
        self._world = world

    @property
    def rows_decoded(self) -> int:
        """By this rank, in all passes."""
        return sum(decoder.rows_decoded for decoder in self._decoders)

    def batches(self, epoch: int = 0, skipped_steps: int = 0) -> Generator[Batch, None, None]:
        """Collective. Ranks take consecutive shares of each step, at most one sample apart."""
        world, dtype = self._world, self._source.dtype
        shuffle = None if self._shuffle_seed is None else (self._shuffle_seed, epoch)
        decoder = Decoder(self._source, self.rows, shuffle, world.rank, world.size)
        pa.set_cpu_count(max(1, self._threads))
        groups = self._source.group_rows
        pieces_per_row = np.ceil(groups / PIECE_ROWS).sum() / max(groups.sum(), 1)
        first = skipped_steps * self.global_batch
        self._decoders.append(decoder)
        with closing(ReadAhead(decoder.pieces(first), self._pieces_ahead())) as pieces:
            rest = pieces.take()
            for start in range(first, self.rows, self.global_batch):
                size = min(self.global_batch, self.rows - start)
                due = []
                while rest is not None and rest["position"][0] < start + size:
                    cut = np.searchsorted(rest["position"], start + size)
                    due.append(rest[:cut])
                    rest = rest[cut:] if cut < len(rest) else pieces.take()
                pieces.refill(pieces_per_row * size / world.size)
                yield Batch(self._deal(join_samples(due, dtype), start, size), size)

    def _pieces_ahead(self) -> int:
        """Ranks decode side by side only if each can get through a group before its turn."""
        if self._threads == 0:
            return 0
        group = int(self._source.group_rows.max(initial=0)) // PIECE_ROWS
        wanted = group if self._world.size > 1 else 0
        return min(max(wanted, _FEWEST_PIECES_AHEAD), _MOST_PIECES_AHEAD)

    def _deal(self, samples: Array, start: int, size: int) -> Array:
        world = self._world
        borders = start + size * np.arange(world.size + 1) // world.size
        counts = np.diff(np.searchsorted(samples["position"], borders))
        exchange = world.agree_on(counts)
        world.count("samples", exchange, samples.itemsize)
        share = world.alltoall(samples, exchange)
        return share.take(np.argsort(share["position"], kind="stable"))
