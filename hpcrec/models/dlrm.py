"""The dense part of DLRM (Naumov et al., arXiv 1906.00091). It takes rows already looked up."""

import torch
from torch import nn

from hpcrec.models.config import DlrmConfig
from hpcrec.models.interaction import DotInteraction
from hpcrec.models.mlp import relu_layers


class Dlrm(nn.Module):
    def __init__(self, dense_features: int, sparse_features: int, config: DlrmConfig) -> None:
        super().__init__()
        self.bottom = nn.Sequential(*relu_layers((dense_features, *config.dense_arch_layer_sizes)))
        self.interaction = DotInteraction(sparse_features)
        width = config.embedding_dim + self.interaction.pairs
        *hidden, outputs = width, *config.over_arch_layer_sizes
        self.top = nn.Sequential(*relu_layers(hidden), nn.Linear(hidden[-1], outputs))

    def forward(self, dense: torch.Tensor, embedded: torch.Tensor) -> torch.Tensor:
        """[batch, dense features] and [batch, sparse features, dim] to [batch] logits."""
        logits: torch.Tensor = self.top(self.interaction(self.bottom(dense), embedded))
        return logits.squeeze(1)
