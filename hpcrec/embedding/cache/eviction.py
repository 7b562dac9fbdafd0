"""What a cached row is worth. The planner evicts the lowest score."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.cache.history import ScoreHistory
from hpcrec.jit import kernel
from hpcrec.jit.hashing import mix
from hpcrec.jit.keymap import KeyMap

KNOWN_KEYS_PER_SLOT = 2  # How many of the dataset's most frequent keys a policy should learn.
_CELLS = 1 << 14


class Scoring(NamedTuple):
    """A step multiplies all scores by `rescale`, then adds `gain` to its own, up to `ceiling`."""

    rescale: float
    gain: float
    ceiling: float


FIXED_SCORES = Scoring(rescale=1.0, gain=0.0, ceiling=math.inf)


class Policy(Protocol):
    """Scores are float32 and never negative."""

    def learn(self, keys: Array, counts: Array) -> None:
        """Takes the dataset's most frequent keys, by falling count."""

    def on_step(self, keys: Array, misses: int) -> Scoring: ...

    def on_load(self, keys: Array) -> Array:
        """The scores that these rows bring with them."""

    def on_evict(self, keys: Array, scores: Array) -> None: ...


class DatasetPolicy:
    """Fixed scores: each key's count in the dataset."""

    def __init__(self, capacity: int = 0) -> None:
        self._counts = KeyMap()

    def learn(self, keys: Array, counts: Array) -> None:
        self._counts.add(keys, counts)

    def on_step(self, keys: Array, misses: int) -> Scoring:
        return FIXED_SCORES

    def on_load(self, keys: Array) -> Array:
        return np.maximum(self._counts.find(keys), 0).astype(np.float32)

    def on_evict(self, keys: Array, scores: Array) -> None:
        """The counts stay."""


class LfuPolicy:
    """Counts the steps that used a row, and forgets old uses as fast as popularity drifts.

    Ageing raises the gain of later uses, which spares it from lowering every score. It is in
    powers of e per turnover of the cache, so that one setting serves all cache and batch sizes.
    """

    _STEADY_AGEING = 0.02
    _AGEING_PER_DRIFT = 20.0
    _MAX_CREDIT = 0.25
    _MAX_USES = 128.0
    _MAX_PRIOR_USES = 16.0  # For the last row that fits, or a big dataset would drown the run.
    _MAX_GAIN = 2.0**64

    def __init__(self, capacity: int) -> None:
        self._capacity = max(capacity, 1)
        self._history = ScoreHistory(self._capacity)
        self._drift = DriftMeter()
        self._gain = 1.0
        self._credit = 0.0

    def learn(self, keys: Array, counts: Array) -> None:
        if len(keys):
            last_to_fit = counts[: self._capacity][-1]
            uses = counts / max(last_to_fit / self._MAX_PRIOR_USES, 1)
            scores = np.minimum(uses, self._MAX_USES).astype(np.float32)
            self._history.put(keys[::-1].copy(), scores[::-1].copy())

    def on_step(self, keys: Array, misses: int) -> Scoring:
        turnover = min(misses / self._capacity, 1)
        # Negative readings are noise. They are saved up to cancel the positive noise.
        owed = self._AGEING_PER_DRIFT * turnover * self._drift.read(keys) - self._credit
        self._credit = min(max(-owed, 0), self._MAX_CREDIT)
        # At a power of e per step the last use outweighs all others, which is LRU.
        growth = math.exp(self._STEADY_AGEING * turnover + min(max(owed, 0), 1))
        self._drift.age(growth)
        self._gain *= growth
        rescale = 1.0
        if self._gain > self._MAX_GAIN:
            rescale = 1 / self._MAX_GAIN
            self._gain *= rescale
            self._history.rescale(rescale)
        return Scoring(rescale, self._gain, self._MAX_USES * self._gain)

    def on_load(self, keys: Array) -> Array:
        return self._history.take(keys)

    def on_evict(self, keys: Array, scores: Array) -> None:
        self._history.put(keys, scores)


class DriftMeter:
    """Without drift, a step shares as many keys with any past step as with the one just before.

    Steps are kept as count sketches, whose dot product estimates the keys they share.
    """

    def __init__(self) -> None:
        self._previous = np.zeros(_CELLS, np.float32)
        self._past = np.zeros(_CELLS, np.float32)  # The weighted mean of all steps so far.
        self._steps = 0.0  # Their total weight.

    def read(self, keys: Array) -> float:
        """Adds a step. Returns the share of its keys in the last step, less that in a past one."""
        self._steps += 1
        return _add_step(keys, self._previous, self._past, self._steps) / max(len(keys), 1)

    def age(self, divisor: float) -> None:
        """Lowers the weight of all steps so far."""
        self._steps /= divisor


@kernel
def _add_step(keys: Array, previous: Array, past: Array, steps: float) -> float:
    sketch, hashes = np.zeros(_CELLS, np.int32), np.empty(len(keys), np.uint32)
    for i in range(len(keys)):  # The low bits are the same for all keys of an owner.
        hashes[i] = mix(keys[i]) >> np.uint64(32)
    for bits in hashes:
        sketch[np.uint32((bits >> 1) & (_CELLS - 1))] += 2 * (bits & 1) - 1
    surplus = 0.0
    for cell in range(_CELLS):
        now = np.float32(sketch[cell])
        surplus += now * (previous[cell] - past[cell])
        past[cell] += (now - past[cell]) / np.float32(steps)
        previous[cell] = now
    return surplus
