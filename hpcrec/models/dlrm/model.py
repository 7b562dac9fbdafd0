"""The dense part of DLRM (Naumov et al., arXiv 1906.00091). It takes rows already looked up."""

from collections.abc import Sequence

import torch
from torch import nn

from hpcrec.models.config import DlrmConfig
from hpcrec.models.dlrm.interaction import DotInteraction
from hpcrec.models.inputs import Features, Inputs
from hpcrec.models.layers.hidden import hidden_layers
from hpcrec.models.layers.mlp import Mlp, relu_layers


class Dlrm(nn.Module):
    """A bottom MLP over the numbers, an interaction of all vectors, and a top MLP."""

    def __init__(
        self, dense_features: int, sparse_features: int, config: DlrmConfig, labels: int = 1
    ) -> None:
        super().__init__()
        self.bottom = _bottom(dense_features, config)
        self.interaction = _interaction(sparse_features, config)
        hidden = config.interaction_width(sparse_features), *config.over_arch_layer_sizes[:-1]
        self.top = hidden_layers(hidden, config, outputs=labels)

    def forward(self, dense: torch.Tensor, embedded: torch.Tensor) -> torch.Tensor:
        """[batch, numeric] and [batch, categorical, dim] to [batch] or [batch, labels]."""
        if dense.shape[1]:
            vector = self.bottom(dense)
        else:
            vector = self.bottom(dense.new_zeros(1, 0)).expand(len(dense), -1)
        logits: torch.Tensor = self.top(self.interaction(vector, embedded))
        return logits.squeeze(1)


class DlrmModel(Dlrm):
    """The same behind the interface of all click models."""

    def __init__(self, features: Features, config: DlrmConfig) -> None:
        super().__init__(features.dense, len(features.names), config, len(features.labels))

    def forward(self, inputs: Inputs) -> torch.Tensor:  # type: ignore[override]
        return super().forward(inputs.dense, inputs.embeddings)


def _bottom(dense_features: int, config: DlrmConfig) -> Mlp:
    """With no numeric features it gives a learned constant, and so each row a linear term."""
    layers = relu_layers((dense_features or 1, *config.dense_arch_layer_sizes))
    if not dense_features:
        first = layers[0]
        assert isinstance(first, nn.Linear)
        first.in_features, first.weight = 0, nn.Parameter(torch.empty(first.out_features, 0))
        first.bias.data.abs_()  # torch would start it at zero, where a ReLU never learns.
    return Mlp(*layers)


def _interaction(sparse_features: int, config: DlrmConfig) -> nn.Module:
    width = (sparse_features + 1) * config.embedding_dim
    if config.interaction_kind == "dcn":
        return CrossInteraction(width, config.dcn_num_layers, config.dcn_low_rank_dim)
    if config.interaction_kind == "projection":
        return ProjectionInteraction(width, *config.branches)
    return DotInteraction(sparse_features)


class CrossInteraction(nn.Module):
    """The low-rank cross network of DCN V2 (Wang et al., arXiv 2008.13535)."""

    def __init__(self, width: int, layers: int, rank: int) -> None:
        super().__init__()
        downs = [nn.Linear(width, rank, bias=False) for _ in range(layers)]
        ups = [nn.Linear(rank, width) for _ in range(layers)]
        for down, up in zip(downs, ups, strict=True):
            nn.init.xavier_normal_(down.weight)
            nn.init.xavier_normal_(up.weight)
            nn.init.zeros_(up.bias)
        self.down, self.up = nn.ModuleList(downs), nn.ModuleList(ups)

    def forward(self, dense: torch.Tensor, embedded: torch.Tensor) -> torch.Tensor:
        """[batch, dim] and [batch, features, dim] to [batch, (1 + features) * dim]."""
        crossed = first = _joined(dense, embedded)
        for down, up in zip(self.down, self.up, strict=True):
            crossed = torch.addcmul(crossed, first, up(down(crossed)))
        return crossed


class ProjectionInteraction(nn.Module):
    """Two branches each make some vectors from all features. Their dot products are the output."""

    def __init__(self, width: int, first: Sequence[int], second: Sequence[int]) -> None:
        super().__init__()
        self.branch1 = Mlp(*relu_layers((width, *first)))
        self.branch2 = Mlp(*relu_layers((width, *second)))

    def forward(self, dense: torch.Tensor, embedded: torch.Tensor) -> torch.Tensor:
        """[batch, dim] and [batch, features, dim] to [batch, dim + products]."""
        joined, dim = _joined(dense, embedded), dense.shape[1]
        rows = self.branch1(joined).unflatten(1, (-1, dim))
        columns = self.branch2(joined).unflatten(1, (dim, -1))
        return torch.cat([dense, torch.bmm(rows, columns).flatten(1)], 1)


def _joined(dense: torch.Tensor, embedded: torch.Tensor) -> torch.Tensor:
    return torch.cat([dense.to(embedded.dtype), embedded.flatten(1)], 1)
