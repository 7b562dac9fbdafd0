"""The dense layers' update. Every rank has a copy of them, and applies the same summed gradient."""

import torch
from torch.optim.adamw import adamw

from hpcrec.comm.allreduce import Allreduce, Wait
from hpcrec.embedding.config import ADAM_BETAS, ADAMS
from hpcrec.training.optim.config import OptimizerConfig

_ALIGNMENT = 64  # Floats. Matrix products are slower on weights that start elsewhere.


class DenseOptimizer:
    """Weights and gradients each live in one flat buffer, so a step is a few operations.

    The replicated tables' gradients and the loss follow those, and go through the same sum.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        config: OptimizerConfig,
        allreduce: Allreduce,
        replicated_floats: int = 0,
        spares_unused: bool = False,
    ) -> None:
        """With `spares_unused`, weight decay leaves a parameter alone until it gets a gradient."""
        self._parameters = dict(model.named_parameters())
        self._sizes = [-(-p.numel() // _ALIGNMENT) * _ALIGNMENT for p in self._parameters.values()]
        self._weights = next(model.parameters()).new_zeros(sum(self._sizes))
        self._buffer = self._weights.new_zeros(len(self._weights) + replicated_floats + 1)
        self.gradients, self._loss = self._buffer[:-1], self._buffer[-1:]
        self._own = self.gradients[: len(self._weights)]
        self.replicated = self.gradients[len(self._weights) :]
        weights, gradients = self._by_name(self._weights), self._by_name(self._own)
        for name, parameter in self._parameters.items():
            parameter.data = weights[name].copy_(parameter.detach())
            parameter.grad = gradients[name]
        kind = config.dense_kind
        self._squares = None if kind == "sgd" else torch.zeros_like(self._weights)
        self._means = torch.zeros_like(self._weights) if kind in ADAMS else None
        self._epsilon = config.eps
        self._decay = config.decay if kind == "adamw" else 0.0
        self.allreduce = allreduce
        # The weights and mean squares of the parameters that may never have had a gradient.
        self._unused: list[tuple[torch.Tensor, torch.Tensor]] = []
        if spares_unused and self._decay and self._squares is not None:
            squares = self._by_name(self._squares)
            self._unused = [(weights[name], squares[name]) for name in weights]
        self._has_stepped = False

    def start_sum(self, loss: torch.Tensor) -> Wait:
        self._loss.copy_(loss)
        return self.allreduce.start(self._buffer)

    def summed_loss(self) -> torch.Tensor:
        """A view, which the next step overwrites."""
        return self._loss

    def step(self, rate: float, count: int) -> None:
        """Comes after the sum, and clears the gradients. `count` includes this update."""
        weights, gradients, squares = self._weights, self._own, self._squares
        if squares is None:
            weights.add_(gradients, alpha=-rate)
        elif self._means is None:
            spread = squares.addcmul_(gradients, gradients).sqrt().add_(self._epsilon)
            weights.addcdiv_(gradients, spread, value=-rate)
        else:
            before = [own.clone() for own, _ in self._unused]
            tensors = [weights], [gradients], [self._means], [squares]
            adamw(
                *tensors, [], [weights.new_full((), count - 1)], fused=True, lr=rate,
                beta1=ADAM_BETAS[0], beta2=ADAM_BETAS[1], weight_decay=self._decay,
                eps=self._epsilon, amsgrad=False, maximize=False,
            )  # fmt: skip
            if before:
                self._undo_decay(before)
        gradients.zero_()

    def _undo_decay(self, before: list[torch.Tensor]) -> None:
        for (weights, squares), earlier in zip(self._unused, before, strict=True):
            weights.copy_(torch.where(squares.any(), weights, earlier))
        if not self._has_stepped:  # Only once, since it waits for the device.
            self._unused = [(own, squares) for own, squares in self._unused if not squares.any()]
            self._has_stepped = True

    def state(self) -> dict[str, torch.Tensor]:
        """Views, through which it can also be restored."""
        flats = {"weights": self._weights, "squares": self._squares, "means": self._means}
        return {
            f"{kind}.{name}": view
            for kind, flat in flats.items()
            if flat is not None
            for name, view in self._by_name(flat).items()
        }

    def _by_name(self, flat: torch.Tensor) -> dict[str, torch.Tensor]:
        places = zip(self._parameters.items(), flat.split(self._sizes), strict=True)
        return {name: place[: own.numel()].view(own.shape) for (name, own), place in places}
