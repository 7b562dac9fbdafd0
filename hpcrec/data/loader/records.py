"""Moves whole samples, of any kind, without the GIL."""

import numpy as np

from hpcrec.arrays import Array
from hpcrec.jit import kernel
from hpcrec.jit.prefetch import ROWS_AHEAD, prefetch


def scatter_samples(samples: Array, places: Array, target: Array) -> None:
    """Does `target[places] = samples`, which numpy would do field by field."""
    _scatter(as_rows(samples, np.int64), places, as_rows(target, np.int64))


def as_rows(samples: Array, kind: type[np.generic] | np.dtype[np.generic]) -> Array:
    """The records' memory as a table of one type. Their size is a multiple of 8 bytes."""
    return samples.view(kind).reshape(len(samples), samples.itemsize // np.dtype(kind).itemsize)


@kernel
def _scatter(rows: Array, places: Array, target: Array) -> None:
    for row in range(len(places)):
        prefetch(target, places[min(row + ROWS_AHEAD, len(places) - 1)])
        source, place = rows[row], target[places[row]]
        for word in range(len(source)):
            place[word] = source[word]
