"""Row kernels in plain torch, for any device."""

import torch

from hpcrec.embedding.config import ADAGRAD_EPSILON, RowLayout
from hpcrec.embedding.kernels import RowTable


class TorchKernels:
    name = "torch"

    def table(self, slots: int, layout: RowLayout, device: torch.device) -> RowTable:
        return _Table(slots, layout, device)

    def gather(self, rows: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        return rows.index_select(0, index)

    @staticmethod
    def sum_by_index(rows: torch.Tensor, index: torch.Tensor, count: int) -> torch.Tensor:
        if not len(index):
            return rows.new_zeros(count, rows.shape[1])
        # On a GPU, index_add_ and index_put_ are slow on popular rows.
        sums: torch.Tensor = torch.ops.aten.embedding_dense_backward(rows, index, count, -1, False)
        return sums


class _Table:
    def __init__(self, slots: int, layout: RowLayout, device: torch.device) -> None:
        self._rows = torch.empty(slots, layout.columns, device=device)
        self._layout = layout

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, slots: torch.Tensor) -> torch.Tensor:
        return self._rows.index_select(0, slots)

    def write(self, slots: torch.Tensor, rows: torch.Tensor) -> None:
        self._rows.index_copy_(0, slots, rows)

    def lookup(self, slots: torch.Tensor, inverse: torch.Tensor) -> torch.Tensor:
        # Whole rows first: given a slice of columns, index_select may copy the entire table.
        return self.read(slots)[:, : self._layout.width].index_select(0, inverse)

    def update(
        self, slots: torch.Tensor, inverse: torch.Tensor, gradients: torch.Tensor, rate: float
    ) -> None:
        layout, rows = self._layout, self.read(slots)
        gradients = TorchKernels.sum_by_index(gradients, inverse, len(slots))
        weights, squares = rows[:, : layout.width], rows[:, layout.width :]
        if layout.optimizer != "sgd":
            square = gradients.square()
            squares += square if layout.optimizer == "adagrad" else square.mean(1, keepdim=True)
            gradients /= squares.sqrt() + ADAGRAD_EPSILON
        weights -= rate * gradients
        self.write(slots, rows)
