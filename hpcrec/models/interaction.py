"""DLRM's dot interaction, in TorchRec's order of outputs."""

from typing import Any

import torch
from torch import nn


class DotInteraction(nn.Module):
    upper: torch.Tensor
    pair_of_cell: torch.Tensor

    def __init__(self, sparse_features: int) -> None:
        super().__init__()
        vectors = sparse_features + 1
        first, second = torch.triu_indices(vectors, vectors, offset=1)
        self.pairs = len(first)
        pair_of_cell = torch.full((vectors, vectors), self.pairs)
        pair_of_cell[first, second] = pair_of_cell[second, first] = torch.arange(self.pairs)
        self.register_buffer("upper", first * vectors + second, persistent=False)
        self.register_buffer("pair_of_cell", pair_of_cell.flatten(), persistent=False)

    def forward(self, dense: torch.Tensor, embedded: torch.Tensor) -> torch.Tensor:
        """[batch, dim] and [batch, features, dim] to [batch, dim + pairs]."""
        vectors = torch.cat([dense.unsqueeze(1), embedded], dim=1)
        return torch.cat([dense, _PairProducts.apply(vectors, self.upper, self.pair_of_cell)], 1)


class _PairProducts(torch.autograd.Function):
    """The products are symmetric, so the backward pass needs one matrix product, not two."""

    @staticmethod
    def forward(
        ctx: Any, vectors: torch.Tensor, upper: torch.Tensor, pair_of_cell: torch.Tensor
    ) -> torch.Tensor:
        ctx.save_for_backward(vectors, pair_of_cell)
        products = torch.bmm(vectors, vectors.mT).flatten(1)
        return products.gather(1, upper.expand(len(vectors), -1))

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        vectors, pair_of_cell = ctx.saved_tensors
        batch, count, _ = vectors.shape
        padded = nn.functional.pad(gradient, (0, 1))  # The diagonal points at this zero.
        cells = padded.gather(1, pair_of_cell.expand(batch, -1))
        return torch.bmm(cells.view(batch, count, count), vectors), None, None
