"""Row kernels in plain torch, for any device."""

import torch

from hpcrec.embedding.config import RowLayout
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
        self._rows = torch.empty(slots, layout.columns, dtype=torch.float32, device=device)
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
        self,
        slots: torch.Tensor,
        inverse: torch.Tensor,
        gradients: torch.Tensor,
        rate: float,
        step: int = 0,
    ) -> None:
        layout, rows = self._layout, self.read(slots)
        gradients = TorchKernels.sum_by_index(gradients, inverse, len(slots))
        weights, state = rows[:, : layout.width], rows[:, layout.width :]
        if layout.is_adam:
            (means, squares), (first, second) = state.chunk(2, 1), layout.betas
            means += (gradients - means) * (1 - first)
            squares += (gradients.square() - squares) * (1 - second)
            gradients = means / (squares.sqrt() + layout.eps)
            rate, kept = layout.adam_step(rate, step)
            weights *= kept
        elif layout.optimizer != "sgd":
            square = gradients.square()
            state += square if layout.optimizer == "adagrad" else square.mean(1, keepdim=True)
            gradients /= state.sqrt() + layout.eps
        weights -= rate * gradients
        self.write(slots, rows)

    def retune(self, layout: RowLayout) -> None:
        self._layout = layout
