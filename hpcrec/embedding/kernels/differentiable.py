"""The row kernels' gather and sum for autograd. Each is the other's backward pass."""

from typing import Any

import torch

from hpcrec.embedding.kernels.interface import Index, RowKernels


class GatherRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, index: Index, kernels: RowKernels) -> torch.Tensor:
        ctx.index, ctx.kernels = index, kernels
        return kernels.gather(rows.detach(), index.targets)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return ctx.kernels.sum_by_index(gradient, ctx.index), None, None


class GatherLeavingTerms(torch.autograd.Function):
    """Its rows get no gradient. The terms of that sum go to a list instead."""

    @staticmethod
    def forward(
        ctx: Any, rows: torch.Tensor, index: Index, kernels: RowKernels, terms: list[torch.Tensor]
    ) -> torch.Tensor:
        ctx.terms = terms
        return kernels.gather(rows.detach(), index.targets)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[None, None, None, None]:
        ctx.terms.append(gradient)
        return None, None, None, None


class SumRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, index: Index, kernels: RowKernels) -> torch.Tensor:
        ctx.index, ctx.kernels = index, kernels
        return kernels.sum_by_index(rows.detach(), index)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return ctx.kernels.gather(gradient.contiguous(), ctx.index.targets), None, None
