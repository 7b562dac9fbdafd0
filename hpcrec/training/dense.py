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
        self._parameters = dict(model.named_parameters())
        self._sizes = [-(-p.numel() // _ALIGNMENT) * _ALIGNMENT for p in self._parameters.values()]
        self._weights = next(model.parameters()).new_zeros(sum(self._sizes))
        self._buffer = self._weights.new_zeros(len(self._weights) + 1)
        self.gradients = self._buffer[:-1]
        weights, gradients = self._by_name(self._weights), self._by_name(self.gradients)
        for name, parameter in self._parameters.items():
            parameter.data = weights[name].copy_(parameter.detach())
            parameter.grad = gradients[name]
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

    def state(self) -> dict[str, torch.Tensor]:
        """Views, through which it can also be restored."""
        flats = {"weights": self._weights, "squares": self._squares}
        return {
            f"{kind}.{name}": view
            for kind, flat in flats.items()
            if flat is not None
            for name, view in self._by_name(flat).items()
        }

    def _by_name(self, flat: torch.Tensor) -> dict[str, torch.Tensor]:
        places = zip(self._parameters.items(), flat.split(self._sizes), strict=True)
        return {name: place[: own.numel()].view(own.shape) for (name, own), place in places}
