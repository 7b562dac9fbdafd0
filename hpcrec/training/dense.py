"""The dense layers' update. Every rank has a copy of them, and applies the same summed gradient."""

import torch

from hpcrec.comm.allreduce import Allreduce, Wait
from hpcrec.embedding.config import ADAGRAD_EPSILON, Optimizer


class DenseOptimizer:
    """Gradients live in one flat buffer, whose last entry carries the loss through the same sum."""

    def __init__(
        self, model: torch.nn.Module, optimizer: Optimizer, rate: float, allreduce: Allreduce
    ) -> None:
        parameters = list(model.parameters())
        sizes = [parameter.numel() for parameter in parameters]
        self._buffer = parameters[0].new_zeros(sum(sizes) + 1)
        for parameter, gradient in zip(parameters, self._buffer[:-1].split(sizes), strict=True):
            parameter.grad = gradient.view_as(parameter)
        self._optimizer = (
            torch.optim.SGD(parameters, rate)
            if optimizer == "sgd"
            else torch.optim.Adagrad(parameters, rate, eps=ADAGRAD_EPSILON)
        )
        self._allreduce = allreduce

    def start_sum(self, loss: torch.Tensor) -> Wait:
        self._buffer[-1] = loss.detach()
        return self._allreduce.start(self._buffer)

    def step(self, summed: Wait) -> float:
        """Returns the loss, summed over the ranks."""
        summed()
        loss = float(self._buffer[-1])
        self._optimizer.step()
        self._buffer.zero_()
        return loss
