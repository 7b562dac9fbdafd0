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
        sketch = _sketch(keys)
        surplus = float((sketch * (self._previous - self._past)).sum())
        self._past += (sketch - self._past) / self._steps
        self._previous = sketch
        return surplus / max(len(keys), 1)

    def age(self, divisor: float) -> None:
        """Lowers the weight of all steps so far."""
        self._steps /= divisor


@kernel
def _sketch(keys: Array) -> Array:
    cells = np.zeros(_CELLS, np.float32)
    for key in keys:
        # The low bits are the same for all keys of an owner.
        bits = np.int64(mix(key) >> np.uint64(32))
        cells[(bits >> 1) & (_CELLS - 1)] += np.float32(2 * (bits & 1) - 1)
    return cells
