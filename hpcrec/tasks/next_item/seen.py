"""For --exclude-seen: all of a user's earlier items, of which a sample holds only the newest."""

from collections.abc import Generator, Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.batch import Batch
from hpcrec.comm.world import World
from hpcrec.data.config import ReaderConfig
from hpcrec.data.loader.reader import Reader
from hpcrec.data.loader.source import Source
from hpcrec.data.sessions.columns import item_events
from hpcrec.data.sessions.source import SessionSource
from hpcrec.tasks.next_item.records import newest_first

SEEN = "seen"


def seen_items(lists: pa.Array) -> Array:
    """[lists, longest]: newest first, and then zeros."""
    lengths, items = item_events(lists)
    return newest_first(lengths, items, max(2, lengths.max(initial=0)))


class SeenReader(Reader):
    """Adds the field SEEN to the samples, as wide as the whole batch's longest history.

    Every rank reads through the column of the items itself, which costs little beside scoring.
    """

    def __init__(
        self, source: Source, stored: SessionSource, split: str, config: ReaderConfig, world: World
    ):
        super().__init__(source, split, config, 0, world)
        self._lists = stored.item_lists

    def batches(self, epoch: int = 0, skipped_steps: int = 0) -> Generator[Batch, None, None]:
        assert not skipped_steps
        with closing(super().batches(epoch)) as batches:
            for step, (batch, lists) in enumerate(zip(batches, self._in_batches(), strict=False)):
                rows = batch.samples["position"] - step * self.global_batch
                yield Batch(
                    _with_seen(batch.samples, seen_items(lists)[rows, 1:]), batch.global_size
                )

    def _in_batches(self) -> Iterator[pa.Array]:
        kind, size = pa.large_list(pa.int64()), self.global_batch
        waiting = pa.array([], kind)
        for lists in self._lists():
            waiting = pa.concat_arrays([waiting, lists.cast(kind)])
            while len(waiting) >= size:
                yield waiting[:size]
                waiting = waiting[size:]
        yield waiting


def _with_seen(samples: Array, seen: Array) -> Array:
    names = list(samples.dtype.names or ())
    fields = [*((name, samples.dtype[name]) for name in names), (SEEN, np.int64, seen.shape[1:])]
    wider = np.empty(len(samples), np.dtype(fields, align=True))
    wider[names], wider[SEEN] = samples, seen
    return wider
