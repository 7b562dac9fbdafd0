"""Row kernels for the CPU."""

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.embedding.config import ADAGRAD_EPSILON, RowLayout
from hpcrec.embedding.kernels import RowTable
from hpcrec.jit import kernel


class NumbaKernels:
    name = "numba"

    def table(self, slots: int, layout: RowLayout, device: torch.device) -> RowTable:
        return _Table(slots, layout)

    def gather(self, rows: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        return _gathered(rows.numpy(), index.numpy(), rows.shape[1])

    @staticmethod
    def sum_by_index(rows: torch.Tensor, index: torch.Tensor, count: int) -> torch.Tensor:
        sums = torch.zeros(count, rows.shape[1])
        _add_by_index(rows.contiguous().numpy(), index.numpy(), sums.numpy())
        return sums


class _Table:
    def __init__(self, slots: int, layout: RowLayout) -> None:
        self._rows = torch.empty(slots, layout.columns).numpy()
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
        self, slots: torch.Tensor, inverse: torch.Tensor, gradients: torch.Tensor, rate: float
    ) -> None:
        sums = NumbaKernels.sum_by_index(gradients, inverse, len(slots))
        step = {"sgd": _sgd, "adagrad": _adagrad, "rowwise-adagrad": _rowwise_adagrad}
        step[self._layout.optimizer](self._rows, slots.numpy(), sums.numpy(), np.float32(rate))


def _gathered(table: Array, index: Array, columns: int) -> torch.Tensor:
    # Allocated by torch: matrix products round differently at other alignments.
    rows = torch.empty(len(index), columns)
    _gather(table, index, rows.numpy())
    return rows


@kernel
def _gather(table: Array, index: Array, rows: Array) -> None:
    for i in range(len(index)):
        source, target = table[index[i]], rows[i]
        for column in range(len(target)):
            target[column] = source[column]


@kernel
def _scatter(table: Array, index: Array, rows: Array) -> None:
    for i in range(len(index)):
        source, target = rows[i], table[index[i]]
        for column in range(len(source)):
            target[column] = source[column]


@kernel
def _add_by_index(rows: Array, index: Array, sums: Array) -> None:
    for i in range(len(index)):
        source, target = rows[i], sums[index[i]]
        for column in range(len(source)):
            target[column] += source[column]


@kernel
def _sgd(table: Array, slots: Array, gradients: Array, rate: np.float32) -> None:
    for i in range(len(slots)):
        row, gradient = table[slots[i]], gradients[i]
        for column in range(len(gradient)):
            row[column] -= rate * gradient[column]


@kernel
def _adagrad(table: Array, slots: Array, gradients: Array, rate: np.float32) -> None:
    width = gradients.shape[1]
    for i in range(len(slots)):
        weights, squares, gradient = table[slots[i], :width], table[slots[i], width:], gradients[i]
        for column in range(width):
            squares[column] += gradient[column] * gradient[column]
            spread = np.sqrt(squares[column]) + np.float32(ADAGRAD_EPSILON)
            weights[column] -= rate * gradient[column] / spread


@kernel
def _rowwise_adagrad(table: Array, slots: Array, gradients: Array, rate: np.float32) -> None:
    width = gradients.shape[1]
    for i in range(len(slots)):
        row, gradient = table[slots[i]], gradients[i]
        squares = np.float32(0)
        for column in range(width):
            squares += gradient[column] * gradient[column]
        row[width] += squares / np.float32(width)
        step = rate / (np.sqrt(row[width]) + np.float32(ADAGRAD_EPSILON))
        for column in range(width):
            row[column] -= step * gradient[column]
