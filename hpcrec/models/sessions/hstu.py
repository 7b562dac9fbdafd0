"""HSTU (Zhai et al., arXiv 2402.17152) on packed tokens, with its bias by distance and not time."""

import torch
from torch import nn
from torch.nn.functional import silu

from hpcrec.models.sessions.bins import BinPositions, Bins
from hpcrec.models.sessions.config import HstuConfig
from hpcrec.models.sessions.inputs import SequenceFeatures, SequenceInputs
from hpcrec.models.sessions.rng import Dropout

NORM_EPSILON = 1e-6
_FIRST_STD = 0.02


class HSTU(nn.Module):
    def __init__(self, features: SequenceFeatures, config: HstuConfig) -> None:
        super().__init__()
        config.check_width(features.width)
        self._dropout = config.dropout
        self.layers = nn.ModuleList(_Layer(features, config.heads) for _ in range(config.layers))
        self.norm = nn.LayerNorm(features.width)

    def forward(self, inputs: SequenceInputs) -> torch.Tensor:
        """Gives [queries, width]. The last layer computes only what is asked for."""
        bins, drop = inputs.short_bins, inputs.dropout(self._dropout, inputs.features.width)
        tokens = drop(inputs.packed, None)
        for number, layer in enumerate(self.layers, 1):
            asked = bins.queries if number == len(self.layers) else bins.everyone
            tokens = layer(tokens, bins, asked, drop)
        return self.norm(tokens)


class _Layer(nn.Module):
    """The paper's equations 1 to 3. SiLU takes the place of softmax, and a gate that of an MLP."""

    def __init__(self, features: SequenceFeatures, heads: int) -> None:
        super().__init__()
        width, self.heads, self.span = features.width, heads, features.max_length
        self.norm = nn.LayerNorm(width, NORM_EPSILON, elementwise_affine=False)
        self.gate_query_key_value = nn.Linear(width, 4 * width, bias=False)
        nn.init.normal_(self.gate_query_key_value.weight, std=_FIRST_STD)
        self.distance_bias = nn.Parameter(_FIRST_STD * torch.randn(2 * self.span - 1))
        self.output = nn.Linear(width, width)

    def forward(
        self, tokens: torch.Tensor, bins: Bins, asked: BinPositions, drop: Dropout
    ) -> torch.Tensor:
        projected, width = silu(self.gate_query_key_value(self.norm(tokens))), tokens.shape[1]
        gates, others = projected.split([width, 3 * width], dim=1)
        queries, keys, values = bins.by_head(others, 3 * self.heads).chunk(3, dim=1)
        distances = bins.distances()
        bias = self.distance_bias.index_select(0, distances.flatten() + self.span - 1)
        weights = silu(queries @ keys.mT + bias.view_as(distances)).masked_fill(bins.barred, 0)
        gated = self.norm(asked.of_heads(weights @ values) / self.span) * asked.among(gates)
        return asked.among(tokens) + self.output(drop(gated, asked.tokens))
