"""Sorts strings by their bytes, and finds the distinct ones."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcrec.arrays import Array
from hpcrec.data.raw.text.cells import string_buffers, strings_of
from hpcrec.data.raw.text.words import SPARE_BYTES, word_at
from hpcrec.jit import kernel


def sorted_distinct(strings: pa.Array) -> tuple[pa.Array, Array]:
    """Also gives each string's place among them."""
    offsets, data = string_buffers(strings)
    places = np.empty(len(strings), np.int32)
    if np.diff(offsets).max(initial=0) <= 8 and data.all():  # As numbers, ten times as fast.
        words = _as_words(offsets, np.append(data, np.zeros(SPARE_BYTES, np.uint8)))
        offsets, data = _distinct_words(words, np.argsort(words.byteswap()), places)
        return strings_of(offsets, data).view(strings.type), places
    order = pc.sort_indices(strings).to_numpy().view(np.int64)
    ordered, is_new = strings.take(order), np.ones(len(strings), bool)
    is_new[1:] = pc.not_equal(ordered[1:], ordered[:-1]).to_numpy(zero_copy_only=False)
    places[order] = np.cumsum(is_new, dtype=np.int32) - 1
    return ordered.filter(pa.array(is_new)), places


@kernel
def _as_words(offsets: Array, data: Array) -> Array:
    words = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(words)):
        half = np.uint64(4 * (offsets[row + 1] - offsets[row]))  # A shift by 64 is undefined.
        words[row] = word_at(data, offsets[row]) & ~(~np.uint64(0) << half << half)
    return words


@kernel
def _distinct_words(words: Array, order: Array, places: Array) -> tuple[Array, Array]:
    """As the offsets and bytes of strings. Fills in `places`."""
    offsets, data = np.zeros(len(words) + 1, np.int64), np.empty(8 * len(words), np.uint8)
    ordered, count = words[order], 0
    for i in range(len(order)):
        if i == 0 or ordered[i] != ordered[i - 1]:
            at, word = np.uint64(offsets[count]), ordered[i]
            while word:
                data[at], at, word = np.uint8(word), at + np.uint64(1), word >> np.uint64(8)
            count += 1
            offsets[count] = at
        places[order[i]] = count - 1
    return offsets[: count + 1].copy(), data[: offsets[count]].copy()
