"""The dense layers' update. Every rank has a copy of them, and applies the same summed gradient."""

import torch

from hpcrec.comm.allreduce import Allreduce, Wait
from hpcrec.embedding.config import ADAGRAD_EPSILON, Optimizer

_ALIGNMENT = 64  # Floats. Matrix products are slower on weights that start elsewhere.


class DenseOptimizer:
    """Weights and gradients each live in one flat buffer, so a step is a few operations.

    The gradients' last entry carries the loss through the same sum.
    """

    def __init__(
        self, model: torch.nn.Module, optimizer: Optimizer, rate: float, allreduce: Allreduce
    ) -> None:
        parameters = list(model.parameters())
        sizes = [-(-parameter.numel() // _ALIGNMENT) * _ALIGNMENT for parameter in parameters]
        self._weights = parameters[0].new_zeros(sum(sizes))
        self._buffer = parameters[0].new_zeros(sum(sizes) + 1)
        self.gradients = self._buffer[:-1]
        places = zip(self._weights.split(sizes), self.gradients.split(sizes), strict=True)
        for parameter, place in zip(parameters, places, strict=True):
            weights, gradient = (flat[: parameter.numel()].view(parameter.shape) for flat in place)
            parameter.data = weights.copy_(parameter.detach())
            parameter.grad = gradient
        self._squares = None if optimizer == "sgd" else torch.zeros_like(self._weights)
        self._rate = rate
        self._allreduce = allreduce

    def start_sum(self, loss: torch.Tensor) -> Wait:
        self._buffer[-1].copy_(loss.detach())
        return self._allreduce.start(self._buffer)

    def step(self) -> torch.Tensor:
        """Comes after the sum. Returns the loss of all ranks."""
        gradients, loss = self.gradients, self._buffer[-1:].clone()
        if self._squares is None:
            self._weights.add_(gradients, alpha=-self._rate)
        else:
            spread = self._squares.addcmul_(gradients, gradients).sqrt().add_(ADAGRAD_EPSILON)
            self._weights.addcdiv_(gradients, spread, value=-self._rate)
        self._buffer.zero_()
        return loss
