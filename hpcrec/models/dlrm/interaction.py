"""DLRM's dot interaction, in TorchRec's order of outputs."""

from typing import Any

import torch
from torch import nn
from torch.autograd.function import once_differentiable

from hpcrec.models.dlrm.interaction_kernels import interact, interact_backward
from hpcrec.models.layers.fusion import as_array, kernels_apply, triton_is_on

_MOST_TRITON_VECTORS = 64  # The products of more would not fit in a block's registers.


class DotInteraction(nn.Module):
    upper: torch.Tensor
    pair_of_cell: torch.Tensor

    def __init__(self, sparse_features: int) -> None:
        super().__init__()
        vectors = sparse_features + 1
        first, second = torch.triu_indices(vectors, vectors, offset=1)
        self.features, self.pairs = sparse_features, len(first)
        self.suits_triton = 0 < sparse_features < _MOST_TRITON_VECTORS
        pair_of_cell = torch.full((vectors, vectors), self.pairs)
        pair_of_cell[first, second] = pair_of_cell[second, first] = torch.arange(self.pairs)
        self.register_buffer("upper", first * vectors + second, persistent=False)
        self.register_buffer("pair_of_cell", pair_of_cell.flatten(), persistent=False)

    def forward(self, dense: torch.Tensor, embedded: torch.Tensor) -> torch.Tensor:
        """[batch, dim] and [batch, features, dim] to [batch, dim + pairs]."""
        if dense.shape[0] != len(embedded) or embedded.shape[1:] != (self.features, dense.shape[1]):
            # The kernels check no bounds.
            raise ValueError(
                f"{dense.shape} and {embedded.shape} are not [batch, dim] and "
                f"[batch, {self.features}, dim]"
            )
        if not self.features:
            return torch.cat([dense, embedded.flatten(1).to(dense.dtype)], 1)
        if triton_is_on() and self.suits_triton:
            from hpcrec.models.dlrm.triton_interaction import TritonInteraction

            return TritonInteraction.apply(dense, embedded)
        if kernels_apply(dense, embedded):
            return _FusedInteraction.apply(dense, embedded, self.pairs)
        # Under autocast `dense` has the lower precision, which the products would use anyway.
        vectors = torch.cat([dense.unsqueeze(1), embedded.to(dense.dtype)], dim=1)
        return torch.cat([dense, _PairProducts.apply(vectors, self.upper, self.pair_of_cell)], 1)


class _FusedInteraction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: torch.Tensor, embedded: torch.Tensor, pairs: int) -> torch.Tensor:
        ctx.save_for_backward(dense, embedded)
        out = dense.new_empty(len(dense), dense.shape[1] + pairs)
        interact(as_array(dense), as_array(embedded), out.numpy())
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        dense, embedded = ctx.saved_tensors
        gradients = dense.new_empty(dense.shape), embedded.new_empty(embedded.shape)
        # The next layer pads the rows of `upstream`, so the kernel reads it with its strides.
        strided = upstream.detach().numpy()
        interact_backward(as_array(dense), as_array(embedded), strided, *map(as_array, gradients))
        return *gradients, None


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
        return torch.bmm(cells.view(batch, count, count), vectors.to(cells.dtype)), None, None
