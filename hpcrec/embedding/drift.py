"""How far the keys in use have moved from those that were popular."""

import numpy as np

from hpcrec.arrays import Array
from hpcrec.hashing import mix
from hpcrec.jit import kernel

_CELLS = 1 << 14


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
