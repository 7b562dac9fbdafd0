"""The click loss in Triton, one launch each way."""

from typing import Any

import torch
from torch.autograd.function import once_differentiable

from hpcrec.jit import triton_launch
from hpcrec.models.layers import triton_programs as programs


class TritonClickLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        loss, ctx.slopes = logits.new_empty(()), logits.new_empty(logits.shape)
        arguments = loss, ctx.slopes, logits.contiguous(), labels.contiguous(), logits.shape[0]
        triton_launch.launch(programs.click_loss, 1, *arguments, BLOCK=4096, num_warps=16)
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None]:
        return ctx.slopes * upstream, None
