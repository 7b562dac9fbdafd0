"""A user's model in which the order and the length of a history matter."""

import torch
from torch import nn


class Ordered(nn.Module):
    def __init__(self, features):
        super().__init__()
        (self.history,) = features.histories
        self.by_place = nn.Parameter(torch.linspace(-1, 2, self.history.max_length))
        width = features.dense + 2 + len(features.names) * features.embedding_dim
        self.head = nn.Linear(width, len(features.labels))

    def forward(self, inputs):
        (history,) = inputs.histories
        candidate = inputs.embeddings[:, self.history.candidate, None]
        match = ((history.embeddings * candidate).sum(2) * self.by_place).sum(1)
        more = torch.stack([match, history.mask.sum(1) / 4], 1)
        return self.head(torch.cat([inputs.dense, more, inputs.embeddings.flatten(1)], 1))
