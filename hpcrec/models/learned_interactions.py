"""The interactions with weights of their own. Both compute what TorchRec's do."""

from collections.abc import Sequence

import torch
from torch import nn

from hpcrec.models.mlp import Mlp, relu_layers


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
