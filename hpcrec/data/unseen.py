"""Ids that stand in as UNKNOWN_ID: in training to teach its row, and for an earlier run's model."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpcrec.arrays import Array
from hpcrec.data.clicks.manifest import UNKNOWN_ID
from hpcrec.data.loader.source import Source
from hpcrec.data.vocabulary_history import seen_once
from hpcrec.jit import kernel
from hpcrec.jit.hashing import mix
from hpcrec.schema import MAX_TABLE_SIZE

# Changes samples in place. Also takes the number of the first one in its source.
Change = Callable[[Array, int], None]

_STREAM = 3 << 61  # Apart from the shuffles and the undersampling.


class ChangedSource:
    """Changes samples as they are decoded, which is on the reader's threads."""

    def __init__(self, whole: Source, change: Change) -> None:
        self.dtype, self.group_rows = whole.dtype, whole.group_rows
        self._whole, self._change = whole, change
        self._first_rows = np.cumsum(whole.group_rows) - whole.group_rows

    def read(self, group: int) -> Iterator[Array]:
        first_row = int(self._first_rows[group])
        for samples in self._whole.read(group):
            self._change(samples, first_row)
            first_row += len(samples)
            yield samples


class HidingSingles:
    """Hides a share of the values with one training row, which are most like those never seen.

    The seed and the sample's number choose them, so they are the same in every epoch, in any
    order and on any number of ranks. `tables` has the table of each id in a sample, or None for
    one that is never hidden.
    """

    def __init__(
        self, vocabularies: Mapping[int, Path], tables: Sequence[int | None], rate: float, seed: int
    ) -> None:
        self._vocabularies, self._tables = vocabularies, tables
        self._rate, self._seed = rate, seed
        self._singles: tuple[Array, Array, Array, Array] | None = None
        self._lock = threading.Lock()

    def __call__(self, samples: Array, first_row: int) -> None:
        with self._lock:
            if self._singles is None:  # Only now, since scoring and exporting never need them.
                self._singles = self._read()
        _hide(_by_column(samples), *self._singles, first_row, self._seed, self._rate)

    def _read(self) -> tuple[Array, Array, Array, Array]:
        lowest, bits = zip(*map(seen_once, self._vocabularies.values()), strict=True)
        borders = np.cumsum([0, *map(len, bits), 0])
        own = np.array(list(map([*self._vocabularies, None].index, self._tables)))
        return (
            np.array([*lowest, MAX_TABLE_SIZE])[own],
            borders[own],
            borders[own + 1],
            np.concatenate(bits),
        )


@dataclass(frozen=True)
class KnownIds:
    """What an earlier run knows of a dataset's ids, by table."""

    sizes: Sequence[int]
    renewed: Sequence[Array]  # Rising. Retired since that run, and perhaps given to other values.

    def lacks(self, table: int, ids: Array) -> Array:
        """Of the same shape as `ids`."""
        is_new: Array = ids >= self.sizes[table]
        return is_new | is_among(ids, self.renewed[table])

    def hide(self, samples: Array, first_row: int, tables: Sequence[int]) -> None:
        """`tables` has the table of each id in a sample."""
        for ids, table in zip(_by_column(samples).T, tables, strict=True):
            ids[self.lacks(table, ids)] = UNKNOWN_ID


def is_among(ids: Array, rising: Array) -> Array:
    """As np.isin, which would sort `rising` again in each call."""
    if not len(rising):
        return np.zeros(ids.shape, np.bool_)
    found: Array = rising.take(np.searchsorted(rising, ids), mode="clip") == ids
    return found


def _by_column(samples: Array) -> Array:
    """A view, [samples, ids of one sample]."""
    ids: Array = samples["ids"]
    return ids.reshape(len(ids), int(np.prod(ids.shape[1:])))


@kernel
def _hide(
    ids: Array,
    lowest: Array,
    starts: Array,
    ends: Array,
    bits: Array,
    first_row: int,
    seed: int,
    rate: float,
) -> None:
    """Runs resume on these draws: never change them."""
    start = mix(mix(seed) + np.uint64(_STREAM)) + np.uint64(first_row)
    for row in range(ids.shape[0]):
        for column in range(ids.shape[1]):
            place = ids[row, column] - lowest[column]
            if place < 0:
                continue
            byte = starts[column] + (place >> 3)
            if byte >= ends[column] or bits[byte] >> (place & 7) & 1:
                draw = mix(mix(start + np.uint64(row)) + np.uint64(column))
                if (draw >> np.uint64(11)) / 2.0**53 < rate:
                    ids[row, column] = UNKNOWN_ID
