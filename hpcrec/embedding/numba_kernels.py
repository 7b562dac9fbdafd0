"""Row kernels for the CPU."""

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.embedding.config import ADAGRAD_EPSILON, RowLayout
from hpcrec.embedding.kernels import RowTable
from hpcrec.embedding.streaming import gather_streaming, worth_streaming
from hpcrec.jit import kernel
from hpcrec.prefetch import ROWS_AHEAD, prefetch

_SGD, _ADAGRAD, _ROWWISE_ADAGRAD = range(3)
_OPTIMIZERS = {"sgd": _SGD, "adagrad": _ADAGRAD, "rowwise-adagrad": _ROWWISE_ADAGRAD}


class NumbaKernels:
    name = "numba"

    def table(self, slots: int, layout: RowLayout, device: torch.device) -> RowTable:
        return _Table(slots, layout)

    def gather(self, rows: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        source, gathered = rows.numpy(), torch.empty(len(index), rows.shape[1])
        gather = gather_streaming if worth_streaming(source, gathered.numpy()) else _gather
        gather(source, index.numpy(), gathered.numpy())
        return gathered

    def sum_by_index(self, rows: torch.Tensor, index: torch.Tensor, count: int) -> torch.Tensor:
        sums = torch.empty(count, rows.shape[1])
        _sum_by_index(rows.contiguous().numpy(), index.numpy(), sums.numpy())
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
        arrays = slots.numpy(), inverse.numpy(), gradients.numpy()
        _update(self._rows, *arrays, np.float32(rate), _OPTIMIZERS[self._layout.optimizer])


def _gathered(table: Array, index: Array, columns: int) -> torch.Tensor:
    # Allocated by torch: matrix products round differently at other alignments.
    rows = torch.empty(len(index), columns)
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


@kernel
def _update(
    table: Array, slots: Array, inverse: Array, gradients: Array, rate: np.float32, optimizer: int
) -> None:
    """Sums one slot's gradients at a time, by a list that links them in order."""
    first, following = np.full(len(slots), -1), np.empty(len(inverse), np.int64)
    for i in range(len(inverse) - 1, -1, -1):
        following[i], first[inverse[i]] = first[inverse[i]], i
    width = gradients.shape[1]
    total = np.empty(width, np.float32)
    for i in range(len(slots)):
        prefetch(table, slots[min(i + ROWS_AHEAD, len(slots) - 1)])
        coming = first[min(i + ROWS_AHEAD, len(slots) - 1)]
        prefetch(gradients, coming)
        prefetch(gradients, max(following[coming], coming))
        slot, term = slots[i], first[i]
        for column in range(width):
            total[column] = 0
        while term >= 0:
            for column in range(width):
                total[column] += gradients[term, column]
            term = following[term]
        if optimizer == _ADAGRAD:
            _adagrad(table[slot], total, rate)
        else:
            step = rate if optimizer == _SGD else _rowwise_rate(table[slot], total, rate)
            for column in range(width):
                table[slot, column] -= step * total[column]


@kernel
def _adagrad(row: Array, gradient: Array, rate: np.float32) -> None:
    weights, squares = row[: len(gradient)], row[len(gradient) :]
    for column in range(len(gradient)):
        squares[column] += gradient[column] * gradient[column]
        spread = np.sqrt(squares[column]) + np.float32(ADAGRAD_EPSILON)
        weights[column] -= rate * gradient[column] / spread


@kernel
def _rowwise_rate(row: Array, gradient: Array, rate: np.float32) -> np.float32:
    squares = np.float32(0)
    for column in range(len(gradient)):
        squares += gradient[column] * gradient[column]
    row[-1] += squares / np.float32(len(gradient))
    return rate / (np.sqrt(row[-1]) + np.float32(ADAGRAD_EPSILON))
