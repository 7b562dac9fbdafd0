"""The operations on rows that a device must supply. All tensors are on that device."""

from typing import Protocol

import torch

from hpcrec.embedding.config import RowLayout


class RowTable(Protocol):
    """The slots. `slots` are always distinct, and `slots[inverse]` are the ones looked up."""

    def __len__(self) -> int: ...

    def read(self, slots: torch.Tensor) -> torch.Tensor:
        """[slots, columns]: weights and optimizer state."""

    def write(self, slots: torch.Tensor, rows: torch.Tensor) -> None: ...

    def lookup(self, slots: torch.Tensor, inverse: torch.Tensor) -> torch.Tensor:
        """[inverse, width]: weights alone."""

    def update(
        self,
        slots: torch.Tensor,
        inverse: torch.Tensor,
        gradients: torch.Tensor,
        rate: float,
        step: int = 0,
    ) -> None:
        """Sums each slot's gradients in their order, and takes optimizer step number `step`."""

    def retune(self, layout: RowLayout) -> None:
        """Takes other settings of the same optimizer."""


class RowKernels(Protocol):
    name: str

    def table(self, slots: int, layout: RowLayout, device: torch.device) -> RowTable: ...

    def gather(self, rows: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        """rows[index]."""

    def sum_by_index(self, rows: torch.Tensor, index: torch.Tensor, count: int) -> torch.Tensor:
        """Adds rows[i] to row index[i] of `count` zero rows; on a CPU, in order of i."""
