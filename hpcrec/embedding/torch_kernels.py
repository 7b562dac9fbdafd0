"""Row kernels in plain torch, for any device."""

import torch

from hpcrec.arrays import Array
from hpcrec.embedding.config import ADAGRAD_EPSILON, RowLayout


def _beside(tensor: torch.Tensor, array: Array) -> torch.Tensor:
    return torch.from_numpy(array).to(tensor.device)


class TorchKernels:
    def gather(self, table: torch.Tensor, index: Array, columns: int) -> torch.Tensor:
        return table[:, :columns].index_select(0, _beside(table, index))

    def scatter(self, table: torch.Tensor, index: Array, rows: Array) -> None:
        table.index_copy_(0, _beside(table, index), _beside(table, rows))

    def sum_by_index(self, rows: torch.Tensor, index: Array, count: int) -> torch.Tensor:
        # Unlike index_add_, this uses no atomics on a GPU, whose order would vary.
        sums = rows.new_zeros(count, rows.shape[1])
        return sums.index_put_((_beside(rows, index),), rows, accumulate=True)

    def update(
        self,
        table: torch.Tensor,
        slots: Array,
        gradients: torch.Tensor,
        layout: RowLayout,
        learning_rate: float,
    ) -> None:
        index = _beside(table, slots)
        rows = table.index_select(0, index)
        weights, squares = rows[:, : layout.width], rows[:, layout.width :]
        if layout.optimizer != "sgd":
            square = gradients.square()
            squares += square if layout.optimizer == "adagrad" else square.mean(1, keepdim=True)
            gradients = gradients / (squares.sqrt() + ADAGRAD_EPSILON)
        weights -= learning_rate * gradients
        table.index_copy_(0, index, rows)
