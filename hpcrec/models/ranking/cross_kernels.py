"""DCN V2's full-rank cross layers as one operation, for training on a CPU.

Beside its products, a layer passes over the activations once in each direction. All matrices are
padded with zeros to an aligned width.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.autograd.function import once_differentiable

from hpcrec.jit import kernel
from hpcrec.models.layers.fusion import Floats, aligned_width, as_array
from hpcrec.models.layers.products import product, summed_product


def cross_network(first: torch.Tensor, layers: Sequence[Any]) -> torch.Tensor:
    """[batch, width] to the same shape, through square linear layers."""
    width = first.shape[1]
    spare, pad = aligned_width(width) - width, nn.functional.pad
    weights = pad(torch.stack([layer.weight for layer in layers]), (0, spare, 0, spare))
    biases = pad(torch.stack([layer.bias for layer in layers]), (0, spare))
    if not spare:  # Padding and slicing would each copy the batch.
        return _CrossNetwork.apply(first, weights, biases)
    return _CrossNetwork.apply(pad(first, (0, spare)), weights, biases)[:, :width]


class _CrossNetwork(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, first: torch.Tensor, weights: torch.Tensor, biases: torch.Tensor
    ) -> torch.Tensor:
        states, factors = [first.contiguous()], []
        for weight, bias in zip(weights, biases, strict=True):
            factors.append(product(states[-1], weight.T))
            states.append(torch.empty_like(states[0]))
            _cross(*map(as_array, (states[0], states[-2], bias, factors[-1], states[-1])))
        ctx.save_for_backward(weights, *states[:-1], *factors)
        return states[-1]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, ...]:
        weights, *saved = ctx.saved_tensors
        states, factors = saved[: len(weights)], saved[len(weights) :]
        by_state = upstream.clone(memory_format=torch.contiguous_format)
        by_first, by_factor = torch.zeros_like(by_state), torch.empty_like(by_state)
        by_weight, by_bias = torch.empty_like(weights), weights.new_zeros(weights.shape[:2])
        for layer in reversed(range(len(weights))):
            given = by_state, states[0], factors[layer]
            _cross_gradients(*map(as_array, (*given, by_first, by_factor, by_bias[layer])))
            by_weight[layer] = summed_product(by_factor, states[layer])
            by_state += product(by_factor, weights[layer])
        return by_state.add_(by_first), by_weight, by_bias


@kernel
def _cross(first: Floats, state: Floats, bias: Floats, factors: Floats, out: Floats) -> None:
    """`factors` comes without the bias, and gets it."""
    for sample in range(len(first)):
        for unit in range(len(bias)):
            factors[sample, unit] += bias[unit]
        for unit in range(len(bias)):
            out[sample, unit] = state[sample, unit] + first[sample, unit] * factors[sample, unit]


@kernel
def _cross_gradients(
    upstream: Floats,
    first: Floats,
    factors: Floats,
    by_first: Floats,
    by_factor: Floats,
    by_bias: Floats,
) -> None:
    """Fills `by_factor`, and adds to the other two."""
    for sample in range(len(first)):
        for unit in range(len(by_bias)):
            by_factor[sample, unit] = upstream[sample, unit] * first[sample, unit]
        for unit in range(len(by_bias)):
            by_bias[unit] += by_factor[sample, unit]
        for unit in range(len(by_bias)):
            by_first[sample, unit] += upstream[sample, unit] * factors[sample, unit]
