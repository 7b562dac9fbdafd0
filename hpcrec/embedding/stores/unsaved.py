"""Which rows of a snapshot have yet to be saved."""

import numpy as np

from hpcrec.arrays import Array
from hpcrec.jit import kernel


class Unsaved:
    """A bit for each of the places below `count`. Later places are no part of the snapshot."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._taken = np.zeros(count // 8 + 1, np.uint8)

    def take(self, places: Array) -> Array:
        """A mask of the places that no call has taken before. Negative ones are left out."""
        return _take(self._taken, self.count, places)

    def take_span(self, span: slice) -> Array:
        """The places themselves."""
        places = np.arange(span.start, span.stop)
        return places[self.take(places)]


@kernel
def _take(taken: Array, count: int, places: Array) -> Array:
    new = np.zeros(len(places), np.bool_)
    for i in range(len(places)):
        if 0 <= places[i] < count:
            byte, bit = places[i] >> 3, 1 << (places[i] & 7)
            new[i] = not taken[byte] & bit
            taken[byte] |= bit
    return new
