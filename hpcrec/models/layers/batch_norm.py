"""Batch norm, ReLU and dropout in training, for a batch of which others may hold shares.

Each direction passes over the activations twice: for sums, which the shares add up, and for the
result. A share may be empty.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.autograd.function import once_differentiable

from hpcrec.arrays import Array
from hpcrec.jit import kernel
from hpcrec.models.layers.fusion import Floats, as_array, kernels_apply

Total = Callable[[torch.Tensor], torch.Tensor]


def batch_norm_relu(
    inputs: torch.Tensor,
    norm: nn.BatchNorm1d,
    total: Total | None,
    factors: torch.Tensor | None = None,
    kept: float = 1.0,
) -> torch.Tensor:
    """Takes [batch, width] inputs and dropout factors, which are 0 or 1 / kept."""
    if total is None and len(inputs) > 1 and not kernels_apply(inputs):  # In far fewer launches.
        statistics = norm.running_mean, norm.running_var
        normalized = nn.functional.batch_norm(inputs, *statistics, norm.weight, norm.bias, True)
        return normalized.relu_() if factors is None else normalized.relu_() * factors
    arguments = norm.weight, norm.bias, norm, total or (lambda sums: sums), factors, kept
    return _BatchNormRelu.apply(inputs.float(), *arguments)


class _BatchNormRelu(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        inputs: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor,
        norm: Any,
        total: Total,
        factors: torch.Tensor | None,
        kept: float,
    ) -> torch.Tensor:
        count, sums, squares = total(_moments(inputs))
        mean = sums / count.clamp(min=1)
        variance = (squares / count.clamp(min=1) - mean * mean).clamp(min=0)
        momentum = norm.momentum * (count > 1)  # A lone sample says nothing of the variance.
        norm.running_mean.lerp_(mean.float(), momentum)
        norm.running_var.lerp_((variance * count / (count - 1).clamp(min=1)).float(), momentum)
        precision = (variance + norm.eps).rsqrt()
        scale = weight * precision
        outputs = _activate(inputs, mean.float(), scale.float(), bias, factors)
        ctx.save_for_backward(inputs, outputs)
        ctx.others = count.clamp(min=1), mean.float(), precision, scale, total, kept
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs, outputs = ctx.saved_tensors
        count, mean, precision, scale, total, kept = ctx.others
        # An output is zero just where the ReLU or the dropout stops its gradient.
        own = _gradient_sums(upstream, outputs, inputs, mean) / kept
        sums, products = total(own) * (scale / count)
        terms = torch.stack([scale / kept, -products * precision * precision, -sums]).float()
        gradient = _input_gradient(upstream, outputs, inputs, mean, terms)
        return gradient, (own[1] * precision).float(), own[0].float(), None, None, None, None


def _moments(inputs: torch.Tensor) -> torch.Tensor:
    """[3, width] in float64: the sums of the powers 0, 1 and 2."""
    sums = inputs.new_zeros(3, inputs.shape[1], dtype=torch.float64)
    sums[0].fill_(len(inputs))
    if kernels_apply(inputs):
        _add_moments(as_array(inputs), *sums[1:].numpy())
    elif len(inputs):
        variance, mean = (each.double() for each in torch.var_mean(inputs, 0, correction=0))
        sums[1:] = len(inputs) * torch.stack([mean, variance + mean * mean])
    return sums


def _activate(
    inputs: torch.Tensor,
    mean: torch.Tensor,
    scale: torch.Tensor,
    bias: torch.Tensor,
    factors: torch.Tensor | None,
) -> torch.Tensor:
    if not kernels_apply(inputs):
        outputs = torch.addcmul(bias, inputs - mean, scale).relu_()
        return outputs if factors is None else outputs.mul_(factors)
    outputs = inputs.new_empty(inputs.shape)
    dropout = None if factors is None else as_array(factors)
    given = as_array(inputs), as_array(mean), as_array(scale), as_array(bias)
    _fill_outputs(*given, dropout, outputs.numpy())
    return outputs


def _gradient_sums(
    upstream: torch.Tensor, outputs: torch.Tensor, inputs: torch.Tensor, mean: torch.Tensor
) -> torch.Tensor:
    """[2, width] in float64: of the gradient that passes, and of it times the centred input."""
    if not kernels_apply(inputs):
        passed = upstream * (outputs > 0)
        return torch.stack([passed.sum(0), (passed * (inputs - mean)).sum(0)]).double()
    sums = inputs.new_zeros(2, inputs.shape[1], dtype=torch.float64)
    _add_gradient_sums(*map(as_array, (upstream, outputs, inputs, mean)), *sums.numpy())
    return sums


def _input_gradient(
    upstream: torch.Tensor,
    outputs: torch.Tensor,
    inputs: torch.Tensor,
    mean: torch.Tensor,
    terms: torch.Tensor,
) -> torch.Tensor:
    """The [3, width] terms multiply the gradient that passes, the centred input, and one."""
    if not kernels_apply(inputs):
        gradient = torch.addcmul(terms[2], inputs - mean, terms[1])
        return gradient.addcmul_(upstream * (outputs > 0), terms[0])
    gradient = inputs.new_empty(inputs.shape)
    _fill_gradient(*map(as_array, (upstream, outputs, inputs, mean, *terms, gradient)))
    return gradient


@kernel
def _add_moments(inputs: Floats, sums: Array, squares: Array) -> None:
    for sample in range(len(inputs)):
        for unit in range(len(sums)):
            value = np.float64(inputs[sample, unit])
            sums[unit] += value
            squares[unit] += value * value


@kernel
def _fill_outputs(
    inputs: Floats, mean: Floats, scale: Floats, bias: Floats, factors: Floats | None, out: Floats
) -> None:
    for sample in range(len(inputs)):
        for unit in range(len(mean)):
            value = (inputs[sample, unit] - mean[unit]) * scale[unit] + bias[unit]
            value = np.float32(0) if value < 0 else value
            out[sample, unit] = value if factors is None else value * factors[sample, unit]


@kernel
def _add_gradient_sums(
    upstream: Floats, outputs: Floats, inputs: Floats, mean: Floats, sums: Array, products: Array
) -> None:
    for sample in range(len(inputs)):
        for unit in range(len(mean)):
            passed = upstream[sample, unit]
            passed = np.float32(0) if outputs[sample, unit] <= 0 else passed
            sums[unit] += passed
            products[unit] += passed * (inputs[sample, unit] - mean[unit])


@kernel
def _fill_gradient(
    upstream: Floats,
    outputs: Floats,
    inputs: Floats,
    mean: Floats,
    of_passed: Floats,
    of_input: Floats,
    constant: Floats,
    out: Floats,
) -> None:
    for sample in range(len(inputs)):
        for unit in range(len(mean)):
            passed = upstream[sample, unit]
            passed = np.float32(0) if outputs[sample, unit] <= 0 else passed
            centred = inputs[sample, unit] - mean[unit]
            out[sample, unit] = passed * of_passed[unit] + centred * of_input[unit] + constant[unit]
