"""A user's model whose rows get gradients from more than one backward pass."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class TwoPasses(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.layer = nn.Linear(len(features.names) * features.embedding_dim, 1)

    def forward(self, inputs):
        def score(scale):
            return scale * self.layer(inputs.embeddings.flatten(1)).squeeze(1)

        if not torch.is_grad_enabled():
            return score(1)
        return checkpoint(score, torch.ones((), requires_grad=True), use_reentrant=True)
