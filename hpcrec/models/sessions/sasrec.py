"""SASRec (Kang and McAuley, arXiv 1808.09781) on packed tokens."""

import math

import torch
from torch import nn

from hpcrec.models.sessions.bins import BinPositions, Bins
from hpcrec.models.sessions.config import SasrecConfig
from hpcrec.models.sessions.inputs import SequenceFeatures, SequenceInputs
from hpcrec.models.sessions.rng import Dropout

_FIRST_POSITION_STD = 0.02
_FIRST_SHARE, _FIRST_DECAY = (
    0.5,
    0.7,
)  # A token starts with the weight share / (1 + distance)^decay.


class SASRec(nn.Module):
    """As the paper pads on the left, positions count back from a sequence's newest token."""

    def __init__(self, features: SequenceFeatures, config: SasrecConfig) -> None:
        super().__init__()
        config.check_width(width := features.width)
        self._dropout = config.dropout
        self.positions = nn.Parameter(_FIRST_POSITION_STD * torch.randn(features.max_length, width))
        self.blocks = nn.ModuleList(_Block(width, config.heads) for _ in range(config.layers))
        self.norm = nn.LayerNorm(width)
        self.history = _HistorySum(features) if config.history_sum else None

    def forward(self, inputs: SequenceInputs) -> torch.Tensor:
        """Gives [queries, width]. The last block computes only what is asked for."""
        bins, drop = inputs.short_bins, inputs.dropout(self._dropout, inputs.features.width)
        tokens = events = drop(inputs.packed + self.positions.index_select(0, bins.ages()), None)
        for number, block in enumerate(self.blocks, 1):
            asked = bins.queries if number == len(self.blocks) else bins.everyone
            tokens = block(tokens, bins, asked, drop)
        states = self.norm(tokens)
        return states if self.history is None else states + self.history(states, events, bins)


class _HistorySum(nn.Module):
    """Not in the paper. It favours items like the recent ones, which attention is slow to learn."""

    buckets: torch.Tensor

    def __init__(self, features: SequenceFeatures) -> None:
        super().__init__()
        # Two for each doubling of the distance.
        buckets = [
            ((1 + distance) ** 2).bit_length() - 1 for distance in range(features.max_length)
        ]
        self.register_buffer("buckets", torch.tensor(buckets), persistent=False)
        self.log_weights = nn.Linear(features.width, buckets[-1] + 1)
        log_distances = torch.arange(buckets[-1] + 1) * math.log(2) / 2
        with torch.no_grad():
            self.log_weights.weight *= 0.1
            self.log_weights.bias.copy_(math.log(_FIRST_SHARE) - _FIRST_DECAY * log_distances)

    def forward(self, states: torch.Tensor, tokens: torch.Tensor, bins: Bins) -> torch.Tensor:
        """[queries, width] and [all tokens, width] to [queries, width]."""
        count, _, span, _ = bins.barred.shape
        by_bucket = self.log_weights(states).exp().index_select(0, bins.queries.occupants)
        buckets = self.buckets.index_select(0, bins.distances().abs().flatten())
        by_bucket = by_bucket.view(count, 1, span, self.log_weights.out_features)
        weights = by_bucket.gather(3, buckets.view(span, span).expand(count, 1, span, span))
        return bins.queries.of_heads(weights.masked_fill(bins.barred, 0) @ bins.by_head(tokens, 1))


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
        inner = self.first(self.feed_forward_norm(own)).relu()
        return own + drop(self.second(inner), asked.tokens)
