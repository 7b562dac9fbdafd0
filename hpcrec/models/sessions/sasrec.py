"""SASRec (Kang and McAuley, arXiv 1808.09781) on packed tokens."""

import torch
from torch import nn

from hpcrec.models.sessions.bins import BinPositions, Bins
from hpcrec.models.sessions.config import SasrecConfig
from hpcrec.models.sessions.inputs import SequenceFeatures, SequenceInputs
from hpcrec.models.sessions.rng import Dropout

_FIRST_POSITION_STD = 0.02


class SASRec(nn.Module):
    """As the paper pads on the left, positions count back from a sequence's newest token."""

    def __init__(self, features: SequenceFeatures, config: SasrecConfig) -> None:
        super().__init__()
        config.check_width(width := features.width)
        self._dropout = config.dropout
        self.positions = nn.Parameter(_FIRST_POSITION_STD * torch.randn(features.max_length, width))
        self.blocks = nn.ModuleList(_Block(width, config.heads) for _ in range(config.layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, inputs: SequenceInputs) -> torch.Tensor:
        """Gives [queries, width]. The last block computes only what is asked for."""
        bins, drop = inputs.short_bins, inputs.dropout(self._dropout, inputs.features.width)
        tokens = drop(inputs.packed + self.positions.index_select(0, bins.ages()), None)
        for number, block in enumerate(self.blocks, 1):
            asked = bins.queries if number == len(self.blocks) else bins.everyone
            tokens = block(tokens, bins, asked, drop)
        return self.norm(tokens)


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.feed_forward_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width, bias=False)
        self.output, self.first, self.second = (nn.Linear(width, width) for _ in range(3))

    def forward(
        self, tokens: torch.Tensor, bins: Bins, asked: BinPositions, drop: Dropout
    ) -> torch.Tensor:
        binned = bins.by_head(self.query_key_value(self.attention_norm(tokens)), 3 * self.heads)
        queries, keys, values = binned.chunk(3, dim=1)
        attended = nn.functional.scaled_dot_product_attention(queries, keys, values, ~bins.barred)
        own = asked.among(tokens) + drop(self.output(asked.of_heads(attended)), asked.tokens)
        inner = drop(self.first(self.feed_forward_norm(own)).relu(), asked.tokens)
        return own + drop(self.second(inner), asked.tokens)
