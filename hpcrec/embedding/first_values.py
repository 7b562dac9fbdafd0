"""A row's first value: a pure function of seed, key, column and its table's scale."""

from collections.abc import Sequence

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.keys import ID_BITS
from hpcrec.hashing import mix
from hpcrec.jit import kernel


def default_scales(table_sizes: Sequence[int]) -> Array:
    """TorchRec's choice."""
    return np.sqrt(1 / np.array(table_sizes, np.float64)).astype(np.float32)


class FirstValues:
    """Weights are uniform in [-scale, scale), and optimizer state is zero."""

    def __init__(self, layout: RowLayout, scales: Array, seed: int) -> None:
        self.layout = layout
        self._scales = scales
        self._seed = seed

    def make(self, keys: Array) -> Array:
        rows = np.empty((len(keys), self.layout.columns), np.float32)
        self.fill(rows, np.arange(len(keys)), keys)
        return rows

    def fill(self, rows: Array, targets: Array, keys: Array) -> None:
        _fill(rows, targets, keys, self._scales, self.layout.width, self._seed)


@kernel
def _fill(rows: Array, targets: Array, keys: Array, scales: Array, width: int, seed: int) -> None:
    for i in range(len(keys)):
        row = rows[targets[i]]
        stream = mix(mix(seed) ^ np.uint64(keys[i]))
        step = scales[keys[i] >> ID_BITS] * np.float32(2.0**-23)
        for column in range(width):
            draw = np.int32(mix(stream + np.uint64(column)) >> np.uint64(40)) - (1 << 23)
            row[column] = np.float32(draw) * step
        for column in range(width, len(row)):
            row[column] = 0
