"""The click loss in Triton, one launch each way."""

from operator import call
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from hpcrec.jit import triton_launch
from hpcrec.models.layers import triton_programs as programs
from hpcrec.models.layers.fusion import Run


def loss_and_slopes(
    run: Run, logits: torch.Tensor, labels: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    loss, slopes = logits.new_empty(()), logits.new_empty(logits.shape)
    arguments = loss, slopes, logits, labels, logits.shape[0]
    run(triton_launch.launch, programs.click_loss, 1, *arguments, BLOCK=4096, num_warps=16)
    return loss, slopes


class TritonClickLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        loss, ctx.slopes = loss_and_slopes(call, logits.contiguous(), labels.contiguous())
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None]:
        return ctx.slopes * upstream, None
