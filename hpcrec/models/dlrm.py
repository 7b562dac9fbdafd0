"""The dense part of DLRM (Naumov et al., arXiv 1906.00091). It takes rows already looked up."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn

from hpcrec.models.config import DlrmConfig
from hpcrec.models.interaction import DotInteraction


def _layers(sizes: Sequence[int]) -> list[nn.Module]:
    return [
        layer
        for inputs, outputs in pairwise(sizes)
        for layer in (nn.Linear(inputs, outputs), nn.ReLU(inplace=True))
    ]


class Dlrm(nn.Module):
    def __init__(self, dense_features: int, sparse_features: int, config: DlrmConfig) -> None:
        super().__init__()
        self.bottom = nn.Sequential(*_layers((dense_features, *config.dense_arch_layer_sizes)))
        self.interaction = DotInteraction(sparse_features)
        width = config.embedding_dim + self.interaction.pairs
        self.top = nn.Sequential(*_layers((width, *config.over_arch_layer_sizes))[:-1])

    def forward(self, dense: torch.Tensor, embedded: torch.Tensor) -> torch.Tensor:
        """[batch, dense features] and [batch, sparse features, dim] to [batch] logits."""
        logits: torch.Tensor = self.top(self.interaction(self.bottom(dense), embedded))
        return logits.squeeze(1)
