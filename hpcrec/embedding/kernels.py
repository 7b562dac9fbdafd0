"""The operations on rows that a device must supply. Index arrays come from the host."""

from typing import Protocol

import torch

from hpcrec.arrays import Array
from hpcrec.embedding.config import RowLayout


class RowKernels(Protocol):
    def gather(self, table: torch.Tensor, index: Array, columns: int) -> torch.Tensor:
        """A copy of table[index, :columns]."""

    def scatter(self, table: torch.Tensor, index: Array, rows: Array) -> None:
        """table[index] = rows, for distinct indices."""

    def sum_by_index(self, rows: torch.Tensor, index: Array, count: int) -> torch.Tensor:
        """Adds rows[i] to row index[i] of `count` zero rows, in order of i."""

    def update(
        self,
        table: torch.Tensor,
        slots: Array,
        gradients: torch.Tensor,
        layout: RowLayout,
        learning_rate: float,
    ) -> None:
        """One optimizer step on distinct slots."""
