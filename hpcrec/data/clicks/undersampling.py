"""Keeps every click and a share of the other rows, chosen by the seed and the row's number."""

from collections.abc import Iterator

import numpy as np

from hpcrec.arrays import Array
from hpcrec.comm.world import World
from hpcrec.data.loader.source import LabelledSource
from hpcrec.jit import kernel
from hpcrec.jit.hashing import mix

_STREAM = 1 << 62  # Apart from the shuffles, which count epochs up from 0.


class UndersampledSource:
    def __init__(self, whole: LabelledSource, rate: float, seed: int, world: World) -> None:
        """Collective: reads every label, since an epoch's order needs each group's size."""
        self.dtype = whole.dtype
        self._whole = whole
        self._rate, self._seed = rate, seed
        self._first_rows = np.cumsum(whole.group_rows) - whole.group_rows

        def count(group: int) -> int:
            world.meter.beat()
            labels = np.concatenate([np.empty(0, np.float32), *whole.labels(group)])
            return int(self._kept(labels, self._first_rows[group]).sum())

        self.group_rows: Array = np.array(
            world.share(count, range(len(whole.group_rows))), np.int64
        )

    def read(self, group: int) -> Iterator[Array]:
        first_row = self._first_rows[group]
        for samples in self._whole.read(group):
            kept = samples.take(np.flatnonzero(self._kept(samples["label"], first_row)))
            first_row += len(samples)
            if len(kept):
                yield kept

    def _kept(self, labels: Array, first_row: int) -> Array:
        return (labels != 0) | (_draws(first_row, len(labels), self._seed) < self._rate)


@kernel
def _draws(first_row: int, rows: int, seed: int) -> Array:
    """Uniform in [0, 1). Runs resume on these: never change them."""
    start = mix(mix(seed) + np.uint64(_STREAM)) + np.uint64(first_row)
    draws = np.empty(rows)
    for i in range(rows):
        draws[i] = (mix(start + np.uint64(i)) >> np.uint64(11)) / 2.0**53
    return draws
