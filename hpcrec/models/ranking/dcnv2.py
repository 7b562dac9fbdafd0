"""DCN V2 (Wang et al., arXiv 2008.13535): a cross network beside or below a deep network."""

import torch
from torch import nn

from hpcrec.models.inputs import Features, Inputs
from hpcrec.models.layers.feature_stack import FeatureStack
from hpcrec.models.layers.fusion import kernels_apply
from hpcrec.models.layers.hidden import hidden_layers, xavier_init
from hpcrec.models.layers.mlp import AlignedLinear
from hpcrec.models.ranking.config import DcnConfig
from hpcrec.models.ranking.cross_kernels import cross_network


class DcnV2(nn.Module):
    def __init__(self, features: Features, config: DcnConfig) -> None:
        super().__init__()
        self.stack = FeatureStack(features)
        self.is_stacked = config.dcn_structure == "stacked"
        self._is_full_rank = config.dcn_low_rank_dim is None
        width, sizes = self.stack.width, config.hidden_layer_sizes
        self.cross = nn.ModuleList(
            _cross_layer(width, config.dcn_low_rank_dim) for _ in range(config.dcn_num_layers)
        )
        self.deep = hidden_layers((width, *sizes), config)
        self.head = nn.Linear(sizes[-1] + (0 if self.is_stacked else width), len(features.labels))
        xavier_init(self)

    def forward(self, inputs: Inputs) -> torch.Tensor:
        crossed = first = self.stack(inputs.dense, inputs.embeddings).flatten(1)
        if self._is_full_rank and torch.is_grad_enabled() and kernels_apply(first):
            crossed = cross_network(first, list(self.cross))
        else:
            for layer in self.cross:
                crossed = crossed + first * layer(crossed)
        if self.is_stacked:
            return self.head(self.deep(crossed)).squeeze(1)
        return self.head(torch.cat([crossed, self.deep(first)], 1)).squeeze(1)


def _cross_layer(width: int, rank: int | None) -> nn.Module:
    if rank is None:
        return AlignedLinear(width, width)
    return nn.Sequential(AlignedLinear(width, rank, bias=False), AlignedLinear(rank, width))
