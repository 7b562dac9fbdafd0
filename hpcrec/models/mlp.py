"""Linear layers with ReLU."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.autograd.function import once_differentiable

from hpcrec.jit import kernel
from hpcrec.models.fusion import Floats, as_array, kernels_apply

_ROW_ALIGNMENT = 8


def relu_layers(sizes: Sequence[int]) -> list[nn.Module]:
    # The Identity holds the place of the ReLU, so parameters have the usual names: 0, 2, 4...
    return [
        layer
        for inputs, outputs in pairwise(sizes)
        for layer in (LinearRelu(inputs, outputs), nn.Identity())
    ]


class LinearRelu(nn.Linear):
    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """[batch, in features] to [batch, out features]."""
        if kernels_apply(inputs, self.weight):
            return _FusedLinearRelu.apply(inputs, self.weight, self.bias)
        return super().forward(inputs).relu_()


class _FusedLinearRelu(torch.autograd.Function):
    """Handles the bias and the ReLU in one pass over the outputs, each way."""

    @staticmethod
    def forward(
        ctx: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor
    ) -> torch.Tensor:
        outputs = torch.mm(inputs, weight.T)
        _add_bias_and_clamp(as_array(outputs), as_array(bias))
        ctx.save_for_backward(inputs, weight, outputs)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs, weight, outputs = ctx.saved_tensors
        masked, bias_gradient = torch.empty_like(outputs), weight.new_zeros(len(weight))
        _mask_and_sum(*map(as_array, (upstream, outputs, masked, bias_gradient)))
        return (
            _aligned_product(masked, weight) if ctx.needs_input_grad[0] else None,
            _aligned_product(masked.T, inputs) if ctx.needs_input_grad[1] else None,
            bias_gradient,
        )


def _aligned_product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """MKL takes half as long again when the rows of the result are not 32-byte aligned."""
    width = right.shape[1]
    padded = left.new_empty(len(left), width + -width % _ROW_ALIGNMENT)
    return torch.mm(left, right, out=padded[:, :width])


@kernel
def _add_bias_and_clamp(outputs: Floats, bias: Floats) -> None:
    for sample in range(len(outputs)):
        for unit in range(len(bias)):
            value = outputs[sample, unit] + bias[unit]
            outputs[sample, unit] = np.float32(0) if value < 0 else value


@kernel
def _mask_and_sum(upstream: Floats, outputs: Floats, masked: Floats, total: Floats) -> None:
    for sample in range(len(outputs)):
        for unit in range(len(total)):
            value = upstream[sample, unit]
            value = np.float32(0) if outputs[sample, unit] <= 0 else value
            masked[sample, unit] = value
            total[unit] += value
