"""The scores of rows outside the cache, in a fixed amount of memory."""

import numpy as np

from hpcrec.arrays import Array
from hpcrec.jit import kernel
from hpcrec.jit.hashing import mix
from hpcrec.jit.prefetch import AHEAD, aligned_zeros, prefetch

_WAYS = 8
_TAG = 0x3FFF  # These low bits of a float32 score make way for a hash of its key.
_SCORE = 0x7FFFFFFF - _TAG


class ScoreHistory:
    """A key hashes to one bucket of a few entries, where it replaces the lowest score.

    About once in 2,000 look-ups a key takes another's score, which can only cost a miss.
    """

    def __init__(self, buckets: int) -> None:
        self._entries = aligned_zeros(buckets * _WAYS, np.dtype(np.int32)).reshape(-1, _WAYS)

    def put(self, keys: Array, scores: Array) -> None:
        _put(self._entries, keys, scores.view(np.int32))

    def take(self, keys: Array) -> Array:
        """Removes and returns the keys' scores, with 0 for the unknown and forgotten."""
        return _take(self._entries, keys).view(np.float32)

    def rescale(self, factor: float) -> None:
        scores = (self._entries & _SCORE).view(np.float32) * np.float32(factor)
        self._entries[:] = scores.view(np.int32) & _SCORE | self._entries & _TAG


@kernel
def _locate(entries: Array, keys: Array) -> tuple[Array, Array]:
    """Each key's bucket and tag."""
    buckets, tags = np.empty(len(keys), np.uint32), np.empty(len(keys), np.int32)
    for i in range(len(keys)):
        bits = mix(keys[i])
        buckets[i] = (bits >> np.uint64(32)) * np.uint64(len(entries)) >> np.uint64(32)
        tags[i] = np.int64(bits >> np.uint64(16)) & _TAG
    return buckets, tags


@kernel
def _put(entries: Array, keys: Array, score_bits: Array) -> None:
    buckets, tags = _locate(entries, keys)
    for i in range(len(keys)):
        prefetch(entries, buckets[min(i + AHEAD, len(keys) - 1)])
        # Positive floats sort as their bits do. The way rides below them, to spare a branch.
        lowest = np.int64(entries[buckets[i], 0]) * _WAYS
        for way in range(1, _WAYS):
            lowest = min(lowest, np.int64(entries[buckets[i], way]) * _WAYS + way)
        entries[buckets[i], lowest % _WAYS] = (score_bits[i] + _TAG // 2) & _SCORE | tags[i]


@kernel
def _take(entries: Array, keys: Array) -> Array:
    buckets, tags = _locate(entries, keys)
    score_bits = np.empty(len(keys), np.int32)
    for i in range(len(keys)):
        prefetch(entries, buckets[min(i + AHEAD, len(keys) - 1)])
        bucket, tag, found = buckets[i], tags[i], 0
        for way in range(_WAYS):
            entry = entries[bucket, way]
            kept = entry * ((entry & _TAG) != tag)
            entries[bucket, way] = kept
            found = max(found, entry - kept)
        score_bits[i] = found & _SCORE
    return score_bits
