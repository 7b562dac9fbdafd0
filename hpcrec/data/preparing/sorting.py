"""Sorts strings by their bytes, and finds the distinct ones."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcrec.arrays import Array
from hpcrec.data.raw.cells import string_buffers
from hpcrec.jit import kernel


def sorted_distinct(strings: pa.Array) -> tuple[pa.Array, Array]:
    """Also gives each string's place among them."""
    offsets, data = string_buffers(strings)
    is_new = np.ones(len(strings), bool)
    if np.diff(offsets).max(initial=0) <= 8 and data.all():  # As numbers, ten times as fast.
        words = _as_words(offsets, np.array(data))
        order = np.argsort(words)
        words = words[order]
        is_new[1:] = words[1:] != words[:-1]
    else:
        order = pc.sort_indices(strings).to_numpy().view(np.int64)
        ordered = strings.take(order)
        is_new[1:] = pc.not_equal(ordered[1:], ordered[:-1]).to_numpy(zero_copy_only=False)
    places = np.empty(len(strings), np.int32)
    places[order] = np.cumsum(is_new, dtype=np.int32) - 1
    return strings.take(order[is_new]), places


@kernel
def _as_words(offsets: Array, data: Array) -> Array:
    words = np.zeros(len(offsets) - 1, np.uint64)
    for row in range(len(words)):
        for i in range(offsets[row + 1] - offsets[row]):
            words[row] |= np.uint64(data[offsets[row] + i]) << np.uint64(56 - 8 * i)
    return words
