"""A GRU as the encoder of sessions, after GRU4Rec (Hidasi et al., arXiv 1511.06939).

hpcrec train --dataset-dir sessions --out run --model examples/gru4rec.py:Gru4Rec
"""

import torch
from torch import nn

import hpcrec


class Gru4Rec(nn.Module):
    def __init__(
        self, features: hpcrec.SequenceFeatures, layers: int = 1, dropout: float = 0.2
    ) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.gru = nn.GRU(features.width, features.width, layers, batch_first=True)

    def forward(self, inputs: hpcrec.SequenceInputs) -> torch.Tensor:
        # The padding comes last, so a GRU needs no mask.
        states, _ = self.gru(self.dropout(inputs.tokens))
        return states  # [batch, max length, width]
