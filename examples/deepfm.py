"""A small DeepFM (Guo et al., arXiv 1703.04247) as a model of your own.

    hpcrec train --dataset-dir data --out run --model examples/deepfm.py:DeepFM \
        --embedding-dim 10 --model-args hidden=128
"""

import torch
from torch import nn

import hpcrec


class DeepFM(nn.Module):
    def __init__(self, features: hpcrec.Features, hidden: int = 64, dropout: float = 0.1) -> None:
        super().__init__()
        width = features.dense + len(features.names) * features.embedding_dim
        labels = len(features.labels)
        self.linear = nn.Linear(width, labels)  # Stands in for a first-order weight for each id.
        self.deep = nn.Sequential(
            nn.Linear(width, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, labels)
        )

    def forward(self, inputs: hpcrec.Inputs) -> torch.Tensor:
        rows = inputs.embeddings  # [batch, features, dimension]
        pairs = (rows.sum(1).square() - rows.square().sum(1)).sum(1, keepdim=True) / 2
        flat = torch.cat([inputs.dense, rows.flatten(1)], 1)
        return (pairs + (self.linear(flat) + self.deep(flat))).squeeze(1)  # [batch] for one label.
