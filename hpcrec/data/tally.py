"""Counts of integers, in memory that grows with the distinct ones."""

import numpy as np

from hpcrec.arrays import Array
from hpcrec.jit.keymap import KeyMap


class Tally:
    def __init__(self) -> None:
        self._places = KeyMap()
        self._values = [np.empty(0, np.int64)]
        self._counts = np.zeros(0, np.int64)

    def add(self, values: Array, counts: Array | int = 1) -> None:
        places, new = self._places.number(values)
        self._values.append(values[new])
        if len(self._places) > len(self._counts):
            self._counts = np.pad(self._counts, (0, len(self._places)))
        np.add.at(self._counts, places, counts)

    def totals(self) -> tuple[Array, Array]:
        return np.concatenate(self._values), self._counts[: len(self._places)]
