"""FinalMLP (Mao et al., arXiv 2304.00902): two gated streams, and their bilinear fusion."""

import math

import torch
from torch import nn

from hpcrec.errors import InputError
from hpcrec.models.inputs import Features, Inputs
from hpcrec.models.layers.feature_stack import FeatureStack
from hpcrec.models.layers.hidden import hidden_layers, xavier_init
from hpcrec.models.layers.mlp import LinearRelu
from hpcrec.models.ranking.config import FinalMlpConfig

_GATE_UNITS = 64


class FinalMlp(nn.Module):
    def __init__(self, features: Features, config: FinalMlpConfig) -> None:
        super().__init__()
        self.stack = FeatureStack(features)
        width, first = self.stack.width, config.hidden_layer_sizes
        second = config.second_stream_layer_sizes or first
        self.first_gate = Gate(features, config.first_gate_columns, width)
        self.second_gate = Gate(features, config.second_gate_columns, width)
        self.first = hidden_layers((width, *first), config)
        self.second = hidden_layers((width, *second), config)
        self.fusion = Fusion(first[-1], second[-1], config.fusion_heads, len(features.labels))
        xavier_init(self)

    def forward(self, inputs: Inputs) -> torch.Tensor:
        flat = self.stack(inputs.dense, inputs.embeddings).flatten(1)
        first = self.first(flat * self.first_gate(inputs.embeddings))
        second = self.second(flat * self.second_gate(inputs.embeddings))
        return self.fusion(first, second).squeeze(1)


class Gate(nn.Module):
    """A factor from 0 to 2 for each input of a stream: from some features, or a learned one."""

    def __init__(self, features: Features, columns: tuple[str, ...], width: int) -> None:
        super().__init__()
        for name in sorted(set(columns) - set(features.names)):
            raise InputError(
                f"a gate cannot use {name}. Name categorical columns: {', '.join(features.names)}."
            )
        self.places = [features.names.index(name) for name in columns]
        if columns:
            hidden = LinearRelu(len(columns) * features.embedding_dim, _GATE_UNITS)
            self.network = nn.Sequential(hidden, nn.Linear(_GATE_UNITS, width))
        else:
            self.constant = nn.Parameter(torch.zeros(width))

    def forward(self, embeddings: torch.Tensor) -> torch.Tensor:
        """[batch, features, dim] to [batch, width], or to [width]."""
        if not self.places:
            return 2 * self.constant.sigmoid()
        return 2 * self.network(torch.cat([embeddings[:, i] for i in self.places], 1)).sigmoid()


class Fusion(nn.Module):
    """b + w'x + v'y + x'Wy for each label, where W has one block for each head."""

    def __init__(self, first: int, second: int, heads: int, labels: int) -> None:
        super().__init__()
        self.of_first = nn.Linear(first, labels)
        self.of_second = nn.Linear(second, labels, bias=False)
        blocks = torch.randn(heads, first // heads, labels, second // heads)
        self.blocks = nn.Parameter(blocks * math.sqrt(2 / (1 + first * second / heads)))

    def forward(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        """[batch, first] and [batch, second] to [batch, labels]."""
        heads, _, labels, _ = self.blocks.shape
        left, right = (one.unflatten(1, (heads, -1)).transpose(0, 1) for one in (first, second))
        products = torch.bmm(left, self.blocks.flatten(2)).unflatten(2, (labels, -1))
        bilinear = (products * right[:, :, None]).sum(3).sum(0)
        return bilinear + self.of_first(first) + self.of_second(second)
