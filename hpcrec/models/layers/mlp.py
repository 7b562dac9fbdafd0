"""Linear layers with ReLU."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn
from torch.autograd.function import once_differentiable

from hpcrec.jit import kernel
from hpcrec.models.layers.fusion import (
    Floats,
    as_array,
    kernels_apply,
    product_dtype,
    triton_is_on,
)
from hpcrec.models.layers.products import product, summed_product

if TYPE_CHECKING:
    from hpcrec.models.layers.triton_mlp import Workspace


class Mlp(nn.Sequential):
    """`relu_layers`, and perhaps a last linear layer. Triton takes them as one operation."""

    def __init__(self, *layers: Any) -> None:
        super().__init__(*layers)
        self._linears = [layer for layer in self if isinstance(layer, nn.Linear)]
        self._hidden = sum(isinstance(layer, LinearRelu) for layer in self._linears)
        # The kernels know only a last layer with one output, so torch runs a wider one after them.
        self._unfused = [one for one in self._linears[self._hidden :] if one.out_features > 1]
        self._workspaces: dict[tuple[torch.device, torch.dtype], Workspace] = {}

    @property
    def fused_inputs(self) -> int:
        """The width of its input, or 0 if it has nothing to fuse."""
        return self._linears[0].in_features if self._hidden else 0

    @property
    def is_all_fused(self) -> bool:
        return bool(self.fused_inputs) and not self._unfused

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        # Evaluation keeps torch's ReLU, which is sure to pass NaN on, so that it is reported.
        if not (triton_is_on() and torch.is_grad_enabled() and self.fused_inputs and len(inputs)):
            return super().forward(inputs)
        from hpcrec.models.layers.triton_mlp import TritonMlp

        space, parameters = self.fused(inputs.device)
        outputs = TritonMlp.apply(inputs, space, *parameters)
        return self._unfused[0](outputs) if self._unfused else outputs

    def fused(self, device: torch.device) -> tuple["Workspace", list[torch.Tensor]]:
        """For the present autocast, with the parameters of the layers that it covers."""
        from hpcrec.models.layers.triton_mlp import Workspace

        fused = self._linears[: self._hidden] if self._unfused else self._linears
        parameters: list[torch.Tensor] = [p for one in fused for p in (one.weight, one.bias)]
        kind = device, product_dtype(device)
        if kind not in self._workspaces:
            self._workspaces[kind] = Workspace(parameters, self._hidden, kind[1])
        return self._workspaces[kind], parameters


def relu_layers(sizes: Sequence[int]) -> list[nn.Module]:
    # The Identity holds the place of the ReLU, so parameters have the usual names: 0, 2, 4...
    return [
        layer
        for depth, (inputs, outputs) in enumerate(pairwise(sizes))
        for layer in (LinearRelu(inputs, outputs, after_relu=depth > 0), nn.Identity())
    ]


class LinearRelu(nn.Linear):
    def __init__(self, inputs: int, outputs: int, after_relu: bool = False) -> None:
        super().__init__(inputs, outputs)
        self._after_relu = after_relu

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """[batch, in features] to [batch, out features]."""
        if kernels_apply(inputs, self.weight):
            return _FusedLinearRelu.apply(inputs, self.weight, self.bias, self._after_relu)
        return super().forward(inputs).relu_()


class _FusedLinearRelu(torch.autograd.Function):
    """Handles the bias and the ReLU in one pass over the outputs, each way."""

    @staticmethod
    def forward(
        ctx: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, after_relu: bool
    ) -> torch.Tensor:
        outputs = product(inputs, weight.T, sparse=after_relu)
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
            product(masked, weight, aligned=True, sparse=True) if ctx.needs_input_grad[0] else None,
            summed_product(masked, inputs, sparse=True) if ctx.needs_input_grad[1] else None,
            bias_gradient,
            None,
        )


class AlignedLinear(nn.Linear):
    """On a CPU its products write to aligned rows, which is faster at widths such as 390."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """[batch, in features] to [batch, out features]."""
        if not kernels_apply(inputs, self.weight):
            return super().forward(inputs)
        return _AlignedLinear.apply(inputs, self.weight, self.bias)


class _AlignedLinear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        ctx.save_for_backward(inputs, weight)
        outputs = product(inputs, weight.T, aligned=True)
        return outputs if bias is None else outputs.add_(bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        return (
            product(upstream, weight, aligned=True) if ctx.needs_input_grad[0] else None,
            summed_product(upstream, inputs) if ctx.needs_input_grad[1] else None,
            upstream.sum(0) if ctx.needs_input_grad[2] else None,
        )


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
