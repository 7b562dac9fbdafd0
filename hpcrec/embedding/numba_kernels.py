"""Row kernels for the CPU."""

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.kernels import RowTable
from hpcrec.embedding.numba_optimizers import update_rows
from hpcrec.embedding.streaming import gather_streaming, worth_streaming
from hpcrec.jit import kernel
from hpcrec.prefetch import ROWS_AHEAD, prefetch


class NumbaKernels:
    name = "numba"

    def table(self, slots: int, layout: RowLayout, device: torch.device) -> RowTable:
        return _Table(slots, layout)

    def gather(self, rows: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        source, gathered = rows.numpy(), _empty(len(index), rows.shape[1])
        gather = gather_streaming if worth_streaming(source, gathered.numpy()) else _gather
        gather(source, index.numpy(), gathered.numpy())
        return gathered

    def sum_by_index(self, rows: torch.Tensor, index: torch.Tensor, count: int) -> torch.Tensor:
        sums = _empty(count, rows.shape[1])
        _sum_by_index(rows.contiguous().numpy(), index.numpy(), sums.numpy())
        return sums


class _Table:
    def __init__(self, slots: int, layout: RowLayout) -> None:
        self._rows = _empty(slots, layout.columns).numpy()
        self._layout = layout

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, slots: torch.Tensor) -> torch.Tensor:
        return _gathered(self._rows, slots.numpy(), self._layout.columns)

    def write(self, slots: torch.Tensor, rows: torch.Tensor) -> None:
        _scatter(self._rows, slots.numpy(), rows.numpy())

    def lookup(self, slots: torch.Tensor, inverse: torch.Tensor) -> torch.Tensor:
        return _gathered(self._rows, slots.numpy()[inverse.numpy()], self._layout.width)

    def update(
        self,
        slots: torch.Tensor,
        inverse: torch.Tensor,
        gradients: torch.Tensor,
        rate: float,
        step: int = 0,
    ) -> None:
        arrays = slots.numpy(), inverse.numpy(), gradients.numpy()
        update_rows(self._rows, *arrays, self._layout, rate, step)

    def retune(self, layout: RowLayout) -> None:
        self._layout = layout


def _empty(rows: int, columns: int) -> torch.Tensor:
    """By torch: matrix products round differently at other alignments. Its defaults may change."""
    return torch.empty(rows, columns, dtype=torch.float32, device="cpu")


def _gathered(table: Array, index: Array, columns: int) -> torch.Tensor:
    rows = _empty(len(index), columns)
    _gather(table, index, rows.numpy())
    return rows


@kernel
def _gather(table: Array, index: Array, rows: Array) -> None:
    for i in range(len(index)):
        prefetch(table, index[min(i + ROWS_AHEAD, len(index) - 1)])
        source = index[i]
        for column in range(rows.shape[1]):
            rows[i, column] = table[source, column]


@kernel
def _scatter(table: Array, index: Array, rows: Array) -> None:
    for i in range(len(index)):
        prefetch(table, index[min(i + ROWS_AHEAD, len(index) - 1)])
        target = index[i]
        for column in range(rows.shape[1]):
            table[target, column] = rows[i, column]


@kernel
def _sum_by_index(rows: Array, index: Array, sums: Array) -> None:
    """A row's first term is copied, which spares a pass to clear the sums."""
    started = np.zeros(len(sums), np.bool_)
    for i in range(len(index)):
        prefetch(sums, index[min(i + ROWS_AHEAD, len(index) - 1)])
        prefetch(rows, i + ROWS_AHEAD)  # The processor's own guesses end at each page.
        target = index[i]
        if started[target]:
            for column in range(rows.shape[1]):
                sums[target, column] += rows[i, column]
        else:
            started[target] = True
            for column in range(rows.shape[1]):
                sums[target, column] = rows[i, column]
    for target in range(len(sums)):
        if not started[target]:
            for column in range(rows.shape[1]):
                sums[target, column] = 0
