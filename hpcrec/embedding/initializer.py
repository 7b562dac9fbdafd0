"""A row's first value: a pure function of seed, key, column and its table's scale."""

from collections.abc import Sequence

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.keys import ID_BITS
from hpcrec.embedding.table import Table
from hpcrec.jit import kernel
from hpcrec.jit.hashing import mix


def default_scales(table_sizes: Sequence[int]) -> Array:
    """TorchRec's choice."""
    return np.sqrt(1 / np.array(table_sizes, np.float64)).astype(np.float32)


class RowInitializer:
    """Weights are uniform in centre + [-scale, scale), and optimizer state is zero."""

    def __init__(
        self,
        layout: RowLayout,
        scales: Array,
        seed: int,
        centres: Array | None = None,
        first_column: int = 0,
    ) -> None:
        self.layout = layout
        self._ranges = np.stack([scales, 0 * scales if centres is None else centres], 1)
        self._ranges_by_device: dict[torch.device, torch.Tensor] = {}
        self.mixed_seed = int(np.uint64(mix(seed)).view(np.int64))  # Its bits, as an int64.
        self.first_column = first_column

    @staticmethod
    def of(
        tables: Sequence[Table], layout: RowLayout, seed: int, first_column: int = 0
    ) -> "RowInitializer":
        """For keys of those tables that are as wide as `layout`, or for a slice of their rows."""
        defaults = default_scales([table.rows for table in tables])
        scales = [d if t.scale is None else t.scale for t, d in zip(tables, defaults, strict=True)]
        centres = np.array([table.centre for table in tables], np.float32)
        return RowInitializer(layout, np.array(scales, np.float32), seed, centres, first_column)

    def make(self, keys: Array) -> Array:
        rows = np.empty((len(keys), self.layout.columns), np.float32)
        self.fill(rows, np.arange(len(keys)), keys)
        return rows

    def fill(self, rows: Array, targets: Array, keys: Array) -> None:
        columns = self.first_column, self.layout.width
        _fill(rows, targets, keys, self._ranges, *columns, self.mixed_seed)

    def ranges_on(self, device: torch.device) -> torch.Tensor:
        """[tables, 2]: each table's scale and centre. Only the first call copies, and waits."""
        if device not in self._ranges_by_device:
            self._ranges_by_device[device] = torch.from_numpy(self._ranges).to(device)
        return self._ranges_by_device[device]


@kernel
def _fill(
    rows: Array, targets: Array, keys: Array, ranges: Array, first: int, width: int, seed: int
) -> None:
    for i in range(len(keys)):
        row = rows[targets[i]]
        stream = mix(seed ^ keys[i]) + np.uint64(first)
        table = keys[i] >> ID_BITS
        step, centre = ranges[table, 0] * np.float32(2.0**-23), ranges[table, 1]
        for column in range(width):
            draw = np.int32(mix(stream + np.uint64(column)) >> np.uint64(40)) - (1 << 23)
            row[column] = np.float32(draw) * step + centre
        for column in range(width, len(row)):
            row[column] = 0
