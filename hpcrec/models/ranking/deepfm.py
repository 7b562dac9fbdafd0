"""DeepFM (Guo et al., arXiv 1703.04247): a factorization machine beside a deep network."""

import torch
from torch import nn

from hpcrec.models.inputs import Features, Inputs
from hpcrec.models.layers.feature_stack import FeatureStack
from hpcrec.models.layers.hidden import hidden_layers, xavier_init
from hpcrec.models.ranking.config import DeepFmConfig


class DeepFm(nn.Module):
    """The last column of each row is its first-order weight."""

    def __init__(self, features: Features, config: DeepFmConfig) -> None:
        super().__init__()
        labels, sizes = len(features.labels), config.hidden_layer_sizes
        self.stack = FeatureStack(features)
        self.stack.numeric.data *= 0.1  # Or their products would swamp the first logits.
        self.deep = hidden_layers((self.stack.count * config.embedding_dim, *sizes), config)
        self.head = nn.Linear(sizes[-1], labels)
        # Labels may disagree, so each of several learns how much it takes of each term.
        ones = torch.ones(features.embedding_dim, labels)
        self.term_weights = nn.Parameter(ones) if labels > 1 else None
        xavier_init(self)

    def forward(self, inputs: Inputs) -> torch.Tensor:
        rows = self.stack(inputs.dense, inputs.embeddings)
        vectors, sums = rows[:, :, :-1].contiguous(), rows.sum(1)
        pairs = (sums[:, :-1].square() - (vectors * vectors).sum(1)) / 2
        terms = torch.cat([pairs, sums[:, -1:]], 1)
        fm = terms.sum(1, True) if self.term_weights is None else terms @ self.term_weights
        return (fm + self.head(self.deep(vectors.flatten(1)))).squeeze(1)
