"""Numeric features as vectors like those of the categorical ones."""

import math

import torch
from torch import nn

from hpcrec.models.inputs import Features


class FeatureStack(nn.Module):
    """A numeric feature scales a learned vector. The numeric ones come first."""

    def __init__(self, features: Features) -> None:
        super().__init__()
        dim = features.embedding_dim
        self.count = features.dense + len(features.names)
        self.width = self.count * dim
        self.numeric = nn.Parameter(torch.randn(features.dense, dim) * math.sqrt(2 / (1 + dim)))

    def forward(self, dense: torch.Tensor, embeddings: torch.Tensor) -> torch.Tensor:
        """[batch, numeric] and [batch, categorical, dim] to [batch, count, dim]."""
        if not len(self.numeric):
            return embeddings
        return torch.cat([dense[:, :, None] * self.numeric, embeddings], 1)
