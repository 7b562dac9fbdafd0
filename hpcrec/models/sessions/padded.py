"""Inference on padded histories with torch's operations alone, which is what an exporter traces."""

from dataclasses import dataclass
from typing import Any

import torch

from hpcrec.models.contracts import CheckedModel
from hpcrec.models.sessions.bins import BinPositions, Bins, barred_seats
from hpcrec.models.sessions.inputs import SequenceFeatures
from hpcrec.models.sessions.model import NextItemModel
from hpcrec.models.sessions.rng import Dropout


@dataclass(frozen=True, kw_only=True)
class PaddedInputs:
    """Stands in for `SequenceInputs`. Each sequence has a bin, and its last token is its query."""

    tokens: torch.Tensor
    lengths: torch.Tensor
    padding: torch.Tensor
    features: SequenceFeatures

    @property
    def packed(self) -> torch.Tensor:
        """With the padding, since a trace has no sizes that depend on values."""
        return self.tokens.flatten(0, 1)

    @property
    def bins(self) -> Bins:
        count, span = self.padding.shape
        seats, queries = torch.arange(count * span), self._queries()
        return Bins(
            BinPositions(None, seats, seats),
            BinPositions(queries, torch.arange(count)[:, None].expand(-1, span).flatten(), queries),
            barred_seats(self.padding.long(), self.features.causal),
        )

    short_bins = bins

    def dropout(self, probability: float, widest: int) -> Dropout:
        return Dropout()

    def of_queries(self, states: torch.Tensor) -> torch.Tensor:
        if states.ndim == 2 and states.shape[0] == self.lengths.shape[0]:
            return states
        return states.flatten(0, -2).index_select(0, self._queries())

    def _queries(self) -> torch.Tensor:
        return torch.arange(self.lengths.shape[0]) * self.features.max_length + self.lengths - 1


def boost_padded(
    model: NextItemModel, lengths: torch.Tensor, ids: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Takes what `answer_padded` does. Gives the successors, and what each adds to its score."""
    assert model.successors is not None
    places = lengths[:, None] - 1 - torch.arange(model.successors.depth)
    items, strengths = model.successors(ids.gather(1, places.clamp(min=0)) * (places >= 0))
    return items, (model.config.successor_boost * strengths).float()


def answer_padded(
    model: NextItemModel,
    lengths: torch.Tensor,
    ids: torch.Tensor,
    rows: torch.Tensor,
    numbers: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """As `model` answers `ModelInput.next_item`.

    Takes [batch] lengths from 1 to span - 1, [batch, span] items, their [batch, span, tables,
    dimension] rows and [batch, span, features] numbers. Anything may follow a history's end.
    Gives the [batch, dimension] vectors, and what each event adds to the score of its own item.
    """
    span, causal = model.config.max_session_length, model.features.causal
    places, ends = torch.arange(span), lengths[:, None] + (0 if causal else 1)
    items, is_shown, padding = (
        model.comparable(rows[:, :, 0]),
        places < lengths[:, None],
        places >= ends,
    )
    tokens = torch.where(
        is_shown[..., None], model.events(items, rows[:, :, 1:], numbers), model.mask
    )
    inputs: Any = PaddedInputs(
        tokens=tokens.masked_fill(padding[..., None], 0),
        lengths=ends[:, 0],
        padding=padding,
        features=model.features,
    )
    encoder = model.sequence_encoder()
    states = inputs.of_queries(
        (encoder.model if isinstance(encoder, CheckedModel) else encoder)(inputs)
    )
    vectors = model.output(states)
    if model.by_distance is None:
        return model.scaled(vectors), torch.zeros_like(is_shown, dtype=vectors.dtype)
    distances = (span - 1 + ends - 1 - places)[..., None].expand(-1, -1, 2)
    by_event = model.by_distance(states).unflatten(1, (-1, 2)).gather(1, distances)
    is_own = is_shown & (ids >= model.shape.first_item)
    boosts, weights = by_event[..., 0], by_event[..., 1].exp().masked_fill(~is_own, 0)
    if model.config.repeat_boost:
        # Once for each item, at its last event.
        is_later = (places > places[:, None]) & is_shown[:, None]
        comes_again = ((ids[:, None] == ids[..., None]) & is_later).any(2)
        is_boosted = ~comes_again & (places < lengths[:, None] - 1)
        boosts = boosts + model.config.repeat_boost * is_boosted.to(boosts.dtype)
    vectors = model.scaled(vectors + (weights[..., None] * items).sum(1))
    return vectors, boosts.masked_fill(~is_own, 0)
