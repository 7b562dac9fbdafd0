"""A store in host memory."""

import time
from collections.abc import Iterator

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.config import RowLayout, StorePrecision
from hpcrec.embedding.stores.growing import HUGE_PAGE, GrowingArray
from hpcrec.embedding.stores.memory_index import MemoryIndex
from hpcrec.embedding.stores.packing import Packing
from hpcrec.embedding.stores.store import item_pieces
from hpcrec.embedding.stores.team import Team, in_parts
from hpcrec.embedding.stores.unsaved import Unsaved
from hpcrec.jit import kernel

_SECONDS_BETWEEN_BURSTS, _MOST_PAGES_AHEAD = 0.2, 64


class HostStore:
    """Rows lie in memory, in order of first write."""

    bytes_read = bytes_written = 0

    def __init__(
        self,
        layout: RowLayout,
        precision: StorePrecision = "fp32",
        threads: int = 1,
        holds_up_steps: bool = True,
    ) -> None:
        """It `holds_up_steps` if the training thread calls it."""
        self._holds_up_steps = holds_up_steps
        self._columns = layout.columns
        self._team = Team(threads)
        self._packing = Packing(layout, precision, self._team)
        self._index = MemoryIndex(self._team)
        self._rows = GrowingArray(np.float32, self._packing.words)
        self._mapped_pages = 0
        self._last_burst = 0.0, 0  # Its period, and the pages in use then.

    def __len__(self) -> int:
        return len(self._index)

    def read_written(self, keys: Array, rows: Array) -> Array:
        written, places = self._index.find(keys)
        self._packing.take(self._rows.array, places, rows)
        return written

    def write(self, keys: Array, rows: Array) -> None:
        places = self._index.place(keys)
        self._rows.reserve(len(self))
        self._map_pages()
        self._packing.put(rows, self._rows.array, places)

    def expect(self, rows: int) -> None:
        self._index.expect(rows)

    def places_of(self, keys: Array) -> Array:
        places, (written, found) = np.full(len(keys), -1), self._index.find(keys)
        places[written] = found
        return places

    def items(self, unsaved: Unsaved | None = None) -> Iterator[tuple[Array, Array]]:
        unsaved = unsaved or Unsaved(len(self))
        for piece in item_pieces(unsaved.count, self._columns):
            places = unsaved.take_span(piece)
            rows = np.empty((len(places), self._columns), np.float32)
            self._packing.take(self._rows.array, places, rows)
            yield self._index.keys_at(piece)[places - piece.start], rows

    def close(self) -> None:
        """The memory goes with the object."""
        self._team.close()

    def _map_pages(self) -> None:
        """Faults pages in ahead of need, in bursts that the team's threads share.

        In the training thread the bursts follow the clock, so all ranks have theirs in the same
        step, and none waits for the others' faults. In another they are short, so that the
        lookahead hides them.
        """
        record, period = 4 * self._packing.words, time.time() // _SECONDS_BETWEEN_BURSTS
        needed = -(-len(self) * record // HUGE_PAGE)
        if not self._holds_up_steps:
            needed += -needed % self._team.threads
        elif period != self._last_burst[0]:
            grown, self._last_burst = needed - self._last_burst[1], (period, needed)
            needed += min(grown + 1, needed // 8, _MOST_PAGES_AHEAD)
        if needed > self._mapped_pages:
            self._rows.reserve((needed - 1) * HUGE_PAGE // record + 1)
            _touch(self._team.state, self._rows.array, self._mapped_pages, needed)
            self._mapped_pages = needed


@kernel
def _touch(team: Array, records: Array, first_page: int, end_page: int) -> None:
    unused = records.reshape(-1)[first_page * HUGE_PAGE // 4 :]
    _touch_part(team, end_page - first_page, 1, (unused,))


@in_parts
def _touch_part(start: int, stop: int, words: Array) -> None:
    for page in range(start, stop):
        words[page * HUGE_PAGE // 4] = 0
