"""Row kernels for the CPU."""

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.embedding.config import ADAGRAD_EPSILON, RowLayout
from hpcrec.jit import kernel


class NumbaKernels:
    # Results are allocated by torch: matrix products round differently at other alignments.

    def gather(self, table: torch.Tensor, index: Array, columns: int) -> torch.Tensor:
        rows = torch.empty(len(index), columns)
        _gather(table.numpy(), index, rows.numpy())
        return rows

    def scatter(self, table: torch.Tensor, index: Array, rows: Array) -> None:
        _scatter(table.numpy(), index, rows)

    def sum_by_index(self, rows: torch.Tensor, index: Array, count: int) -> torch.Tensor:
        sums = torch.zeros(count, rows.shape[1])
        _add_by_index(rows.contiguous().numpy(), index, sums.numpy())
        return sums

    def update(
        self,
        table: torch.Tensor,
        slots: Array,
        gradients: torch.Tensor,
        layout: RowLayout,
        learning_rate: float,
    ) -> None:
        step = {"sgd": _sgd, "adagrad": _adagrad, "rowwise-adagrad": _rowwise_adagrad}
        step[layout.optimizer](table.numpy(), slots, gradients.numpy(), np.float32(learning_rate))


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
