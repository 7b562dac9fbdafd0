"""The rows' optimizers on the CPU."""

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.config import RowLayout
from hpcrec.jit import kernel
from hpcrec.jit.prefetch import ROWS_AHEAD, prefetch

_SGD, _ADAGRAD, _ROWWISE_ADAGRAD, _ADAM = range(4)
_OPTIMIZERS = {"sgd": _SGD, "adagrad": _ADAGRAD, "rowwise-adagrad": _ROWWISE_ADAGRAD}


def update_rows(
    table: Array,
    slots: Array,
    inverse: Array,
    gradients: Array,
    layout: RowLayout,
    rate: float,
    step: int,
) -> None:
    rate, kept = layout.adam_step(rate, step) if layout.is_adam else (rate, 1)
    numbers = np.array([rate, layout.eps, *(1 - beta for beta in layout.betas), kept], np.float32)
    optimizer = _ADAM if layout.is_adam else _OPTIMIZERS[layout.optimizer]
    _update(table, slots, inverse, gradients, numbers, optimizer)


@kernel
def _update(
    table: Array, slots: Array, inverse: Array, gradients: Array, numbers: Array, optimizer: int
) -> None:
    """Sums one slot's gradients at a time, by a list that links them in order."""
    first, following = np.full(len(slots), -1), np.empty(len(inverse), np.int64)
    for i in range(len(inverse) - 1, -1, -1):
        following[i], first[inverse[i]] = first[inverse[i]], i
    width, rate, eps = gradients.shape[1], numbers[0], numbers[1]
    total = np.empty(width, np.float32)
    for i in range(len(slots)):
        prefetch(table, slots[min(i + ROWS_AHEAD, len(slots) - 1)])
        coming = first[min(i + ROWS_AHEAD, len(slots) - 1)]
        prefetch(gradients, coming)
        prefetch(gradients, max(following[coming], coming))
        slot, term = np.uint64(slots[i]), first[i]
        if optimizer == _SGD and term >= 0 > following[term]:  # Most rows have one term.
            for column in range(width):
                table[slot, column] -= rate * gradients[np.uint64(term), column]
            continue
        for column in range(width):
            total[column] = 0
        while term >= 0:
            for column in range(width):
                total[column] += gradients[term, column]
            term = following[term]
        if optimizer == _ADAGRAD:
            _adagrad(table[slot], total, rate, eps)
        elif optimizer == _ADAM:
            _adam(table[slot], total, numbers)
        else:
            step = rate if optimizer == _SGD else _rowwise_rate(table[slot], total, rate, eps)
            for column in range(width):
                table[slot, column] -= step * total[column]


@kernel
def _adagrad(row: Array, gradient: Array, rate: np.float32, eps: np.float32) -> None:
    weights, squares = row[: len(gradient)], row[len(gradient) :]
    for column in range(len(gradient)):
        squares[column] += gradient[column] * gradient[column]
        spread = np.sqrt(squares[column]) + eps
        weights[column] -= rate * gradient[column] / spread


@kernel
def _rowwise_rate(row: Array, gradient: Array, rate: np.float32, eps: np.float32) -> np.float32:
    squares = np.float32(0)
    for column in range(len(gradient)):
        squares += gradient[column] * gradient[column]
    row[-1] += squares / np.float32(len(gradient))
    return np.float32(rate / (np.sqrt(row[-1]) + eps))


@kernel
def _adam(row: Array, gradient: Array, numbers: Array) -> None:
    rate, eps, mean_gain, square_gain, kept = numbers
    width = len(gradient)
    weights, means, squares = row[:width], row[width : 2 * width], row[2 * width :]
    for column in range(width):
        means[column] += (gradient[column] - means[column]) * mean_gain
        squares[column] += (gradient[column] * gradient[column] - squares[column]) * square_gain
        direction = means[column] / (np.sqrt(squares[column]) + eps)
        weights[column] = kept * weights[column] - rate * direction
