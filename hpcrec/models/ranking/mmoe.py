"""MMoE (Ma et al., KDD 2018): shared experts, which each label mixes with a gate of its own."""

import torch
from torch import nn

from hpcrec.models.inputs import Features, Inputs
from hpcrec.models.layers.feature_stack import FeatureStack
from hpcrec.models.layers.hidden import hidden_layers, xavier_init
from hpcrec.models.ranking.config import MmoeConfig


class Mmoe(nn.Module):
    def __init__(self, features: Features, config: MmoeConfig) -> None:
        super().__init__()
        self.stack = FeatureStack(features)
        expert = self.stack.width, *config.hidden_layer_sizes
        tower, count = (expert[-1], *config.tower_layer_sizes), config.num_experts
        self.experts = nn.ModuleList(hidden_layers(expert, config) for _ in range(count))
        self.gates = nn.ModuleList(nn.Linear(expert[0], count, bias=False) for _ in features.labels)
        self.towers = nn.ModuleList(hidden_layers(tower, config, 1) for _ in features.labels)
        xavier_init(self)

    def forward(self, inputs: Inputs) -> torch.Tensor:
        flat = self.stack(inputs.dense, inputs.embeddings).flatten(1)
        experts = torch.stack([expert(flat) for expert in self.experts], 1)
        logits = [
            tower((gate(flat).softmax(1)[:, :, None] * experts).sum(1))
            for gate, tower in zip(self.gates, self.towers, strict=True)
        ]
        return torch.cat(logits, 1).squeeze(1)
