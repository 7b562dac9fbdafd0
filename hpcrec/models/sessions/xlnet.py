"""XLNet's content stream (arXiv 1906.08237) on packed tokens, with no segments and no memory."""

import torch
from torch import nn

from hpcrec.errors import InputError
from hpcrec.models.sessions.bins import BinPositions, Bins
from hpcrec.models.sessions.config import XlnetConfig
from hpcrec.models.sessions.inputs import SequenceFeatures, SequenceInputs
from hpcrec.models.sessions.rng import Dropout

INNER_RATIO = 4
NORM_EPSILON = 0.03  # Transformers4Rec's.


class XLNet(nn.Module):
    """Maps packed tokens to their states, with relative attention within each session."""

    sinusoids: torch.Tensor

    def __init__(self, features: SequenceFeatures, config: XlnetConfig) -> None:
        super().__init__()
        width, span, heads = features.width, features.max_length, config.heads
        if width % heads or width % 2:
            raise InputError(
                f"--model-width {width} must be even, and a multiple of --heads {heads}. Change "
                "one of them."
            )
        self._dropout, self._widest = config.dropout, max(INNER_RATIO * width, heads * 2 * span)
        self.layers = nn.ModuleList(_Layer(width, heads) for _ in range(config.layers))
        frequencies = 10_000 ** -(torch.arange(0, width, 2, dtype=torch.float64) / width)
        angles = torch.outer(torch.arange(span - 1, -span, -1), frequencies)
        sinusoids = torch.cat([angles.sin(), angles.cos()], dim=1).float()
        self.register_buffer("sinusoids", sinusoids, persistent=False)

    def forward(self, inputs: SequenceInputs) -> torch.Tensor:
        """Gives [queries, width]."""
        return self.encode(inputs.packed, inputs.bins, inputs.dropout(self._dropout, self._widest))

    def encode(self, tokens: torch.Tensor, bins: Bins, drop: Dropout) -> torch.Tensor:
        """[tokens, width] to [queries, width]. The last layer computes only what is asked for."""
        tokens = drop(tokens, None)
        for number, layer in enumerate(self.layers, 1):
            asked = bins.queries if number == len(self.layers) else bins.everyone
            tokens = layer(tokens, self.sinusoids, bins, asked, drop)
        return drop(tokens, bins.queries.tokens)


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.distance, self.output = (
            nn.Linear(width, width, bias=False) for _ in range(5)
        )
        self.content_bias = nn.Parameter(torch.zeros(heads, 1, width // heads))
        self.distance_bias = nn.Parameter(torch.zeros(heads, 1, width // heads))
        self.attention_norm = nn.LayerNorm(width, NORM_EPSILON)
        self.widen = nn.Linear(width, INNER_RATIO * width)
        self.narrow = nn.Linear(INNER_RATIO * width, width)
        self.feed_forward_norm = nn.LayerNorm(width, NORM_EPSILON)

    def forward(
        self,
        tokens: torch.Tensor,
        sinusoids: torch.Tensor,
        bins: Bins,
        asked: BinPositions,
        drop: Dropout,
    ) -> torch.Tensor:
        own = asked.among(tokens)
        attended = self.output(self._attend(own, tokens, sinusoids, bins, asked, drop))
        own = self.attention_norm(own + drop(attended, asked.tokens))
        inner = drop(nn.functional.gelu(self.widen(own)), asked.tokens)
        return self.feed_forward_norm(own + drop(self.narrow(inner), asked.tokens))

    def _attend(
        self,
        own: torch.Tensor,
        tokens: torch.Tensor,
        sinusoids: torch.Tensor,
        bins: Bins,
        asked: BinPositions,
        drop: Dropout,
    ) -> torch.Tensor:
        count, _, span, _ = bins.barred.shape
        width, size = own.shape[1], own.shape[1] // self.heads

        def binned(values: torch.Tensor, seats: BinPositions) -> torch.Tensor:
            """[heads, bins, span, a head's share of the values]"""
            shape = count, span, self.heads, values.shape[1] // self.heads
            return values.index_select(0, seats.occupants).view(shape).permute(2, 0, 1, 3)

        queries = binned(self.query(own), asked).reshape(self.heads, count * span, size)
        keys, values = (binned(layer(tokens), bins.everyone) for layer in (self.key, self.value))
        distances = self.distance(sinusoids).view(-1, self.heads, size).permute(1, 2, 0)
        by_content = (queries + self.content_bias).view(keys.shape) @ keys.mT
        by_distance = ((queries + self.distance_bias) @ distances).unflatten(1, (count, span))
        scores = (by_content + _by_seat(by_distance)) * size**-0.5
        weights = scores.masked_fill(bins.barred.transpose(0, 1), -torch.inf).softmax(-1)
        # By distance, since a token's seat depends on the other sessions of the batch.
        factors = drop.factors(self.heads * len(sinusoids), asked.tokens)
        if factors is not None:
            weights = weights * _by_seat(binned(factors, asked))
        attended = (weights @ values).permute(1, 2, 0, 3).reshape(count * span, width)
        return attended.index_select(0, asked.seats)


def _by_seat(by_distance: torch.Tensor) -> torch.Tensor:
    """[..., span, 2 span - 1] by falling distance, to [..., span, span] by the seat looked at."""
    span = by_distance.shape[-2]
    shifted = by_distance.flatten(-2)[..., span - 1 : span - 1 + span * (2 * span - 2)]
    return shifted.unflatten(-1, (span, 2 * span - 2))[..., :span]
