"""Hidden layers with dropout and batch norm that do not depend on how a batch is divided."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import nn

from hpcrec.models.config import DropoutConfig
from hpcrec.models.layers.batch_norm import batch_norm_relu
from hpcrec.models.layers.mlp import AlignedLinear, LinearRelu, Mlp, relu_layers


@dataclass
class BatchShare:
    """What the trainer tells the layers of the samples in hand. Without it they act as torch's."""

    # [batch]: where each sample reads on in a dropout layer's pool of factors.
    dropout_starts: torch.Tensor | None = None
    # Adds a float64 vector up over all shares of the batch. None if this is the only one.
    total: Callable[[torch.Tensor], torch.Tensor] | None = None


class Dropout(nn.Module):
    """A sample's mask follows from the sample and the step, and not from its place in a tensor."""

    def __init__(self, width: int, probability: float) -> None:
        super().__init__()
        self.width, self.probability = width, probability
        self.share = BatchShare()
        self.windows: torch.Tensor | None = None  # [starts, width]: a view of the pool.

    def factors(self, like: torch.Tensor) -> torch.Tensor:
        """[batch, width]: 0 or 1 / (1 - probability)."""
        if self.windows is None or self.share.dropout_starts is None:
            return nn.functional.dropout(torch.ones_like(like), self.probability)
        return self.windows.index_select(0, self.share.dropout_starts)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs * self.factors(inputs) if self.training else inputs


class BatchNormRelu(nn.BatchNorm1d):
    """Batch norm over the global batch, then ReLU and dropout."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__(width)
        self.share = BatchShare()
        self.dropout = Dropout(width, dropout) if dropout else None

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return super().forward(inputs).relu_()
        if self.dropout is None:
            return batch_norm_relu(inputs, self, self.share.total)
        factors, kept = self.dropout.factors(inputs), 1 - self.dropout.probability
        return batch_norm_relu(inputs, self, self.share.total, factors, kept)


def hidden_layers(sizes: Sequence[int], config: DropoutConfig, outputs: int = 0) -> nn.Sequential:
    """[batch, sizes[0]] to [batch, sizes[-1]], or on through a linear layer to [batch, outputs]."""
    is_plain = not (config.dropout or config.batch_norm)
    layers = relu_layers(sizes) if is_plain else _regularized_layers(sizes, config)
    if outputs:
        layers.append(nn.Linear(sizes[-1], outputs))
    return Mlp(*layers) if is_plain else nn.Sequential(*layers)


def _regularized_layers(sizes: Sequence[int], config: DropoutConfig) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for inputs, width in pairwise(sizes):
        if config.batch_norm:
            # A bias would get only rounding errors as its gradient, which Adam turns into steps.
            layers += [AlignedLinear(inputs, width, False), BatchNormRelu(width, config.dropout)]
        else:
            layers += [LinearRelu(inputs, width), Dropout(width, config.dropout)]
    return layers


def xavier_init(model: nn.Module) -> None:
    """The first weights behind the published figures: Xavier's normal ones, and zero biases."""
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            nn.init.xavier_normal_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
