"""From a prompt's events to a vector for each query, which is scored against item rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from hpcrec.arrays import Array
from hpcrec.models.factory import ModelFactory
from hpcrec.models.sessions import rng
from hpcrec.models.sessions.config import SessionConfig
from hpcrec.models.sessions.inputs import SequenceFeatures, SequenceInputs
from hpcrec.models.sessions.prompts import ModelInput, Seen
from hpcrec.models.sessions.successors import RULES, Successors
from hpcrec.runtime.device import Device

_FIRST_ROW_STD = 0.05  # Transformers4Rec's.
_FIRST_BOUND_IF_NORMALIZED = 0.03
_NUMERIC_WIDTH = 64


def first_row_bound(config: SessionConfig) -> float:
    """A row's first weights are uniform within this of zero."""
    is_normalized = config.cosine_scale or config.event_input == "sum"
    return _FIRST_BOUND_IF_NORMALIZED if is_normalized else _FIRST_ROW_STD * 3**0.5


@dataclass(frozen=True)
class Shape:
    """What the data and the tables fix."""

    table_sizes: tuple[int, ...]  # The items' first.
    numbers: int
    embedding_dim: int
    first_item: int  # Lower ids mean no item or an unknown one, and are never recommended.


class Answers(NamedTuple):
    """An item's score is vectors @ model.comparable(its row), unless it is in `own_items`."""

    vectors: torch.Tensor  # [queries, embedding dimension]
    own_items: Array  # [queries, span]: the distinct items that each query saw, among -1s.
    own_scores: torch.Tensor  # The same shape, with -inf for the -1s.


class NextItemModel(nn.Module):
    """Holds the item table only for full softmax. Callers look up all rows."""

    def __init__(
        self, shape: Shape, config: SessionConfig, encoder: ModelFactory, target: torch.device
    ) -> None:
        super().__init__()
        self.shape, self.config = shape, config
        width, dim, span = config.model_width, shape.embedding_dim, config.max_session_length
        self.numeric = nn.Linear(shape.numbers, _NUMERIC_WIDTH) if shape.numbers else None
        features = len(shape.table_sizes) * dim + _NUMERIC_WIDTH * bool(shape.numbers)
        self._sums = config.event_input == "sum"
        is_direct = self._sums and width == dim
        self.project = (
            nn.Identity() if is_direct else nn.Linear(dim if self._sums else features, width)
        )
        self.sides = nn.Linear(features - dim, dim) if self._sums and features > dim else None
        self.mask = nn.Parameter(0.001 * torch.randn(1, width))
        causal = config.objective == "causal"
        self.features = SequenceFeatures(width=width, max_length=span, causal=causal)
        self._encoder_name = "encoder" if encoder.is_users else encoder.name  # Of its tensors.
        self.add_module(self._encoder_name, encoder.build(self.features, target))
        self.output = nn.Identity() if is_direct else nn.Linear(width, dim)
        # For each distance: a boost of the item there, and its weight in the query's vector.
        self.by_distance = nn.Linear(width, 2 * (2 * span - 1)) if config.session_items else None
        size, rule = shape.table_sizes[0], RULES[config.successor_rule]
        self.successors = Successors(size, rule) if config.successor_boost else None
        self.items = None
        if config.softmax == "full":
            rows, bound = torch.empty(size, dim), first_row_bound(config)
            self.items = nn.Parameter(rows.uniform_(-bound, bound))
        self.to(target)

    def comparable(self, rows: torch.Tensor) -> torch.Tensor:
        """Item rows as they are scored."""
        return nn.functional.normalize(rows, dim=-1) if self.config.cosine_scale else rows

    def forward(
        self, prompt: ModelInput, rows: torch.Tensor, device: Device, draw: rng.Draw | None = None
    ) -> Answers:
        """`rows` is [shown events, tables, embedding dimension]. Dropout needs a `draw`."""
        items = self.comparable(rows[:, 0])
        inputs = SequenceInputs(
            packed=self._tokens(prompt, items, rows[:, 1:], device),
            features=self.features,
            host_lengths=prompt.lengths,
            queries=prompt.queries,
            device=device,
            draw=draw,
        )
        states = inputs.of_queries(self.sequence_encoder()(inputs))
        vectors = self.output(states).to(rows.dtype)
        if self.by_distance is None:
            none = np.empty((len(vectors), 0), np.int64)
            return Answers(self.scaled(vectors), none, vectors.new_empty(none.shape))
        seen = prompt.seen(self.shape.first_item)
        by_distance = self.by_distance(states).to(rows.dtype)
        return self._with_own(vectors, by_distance, items, prompt.shown.ids[:, 0], seen, device)

    def sequence_encoder(self) -> nn.Module:
        return self.get_submodule(self._encoder_name)

    def events(
        self, items: torch.Tensor, sides: torch.Tensor, numbers: torch.Tensor | None
    ) -> torch.Tensor:
        """[..., dimension], [..., other tables, dimension] and [..., numbers] to [..., width]."""
        others = [sides.flatten(-2)]
        if self.numeric is not None:
            others.append(self.numeric(numbers).relu())
        # Items enter with a deviation of 1. Fainter ones are long drowned by the other features.
        if not self._sums:
            deviation = items.shape[-1] ** -0.5 if self.config.cosine_scale else _FIRST_ROW_STD
            return self.project(torch.cat([items / deviation, *others], dim=-1)).relu()
        items = nn.functional.normalize(items, dim=-1) * self.shape.embedding_dim**0.5
        if self.sides is not None:
            items = items + self.sides(torch.cat(others, dim=-1))
        return self.project(items)

    def _tokens(
        self, prompt: ModelInput, items: torch.Tensor, sides: torch.Tensor, device: Device
    ) -> torch.Tensor:
        numbers = None if self.numeric is None else device.put(prompt.shown.numbers, items.dtype)
        events = self.events(items, sides, numbers)
        sources = np.where(prompt.masks, len(events), np.cumsum(~prompt.masks) - 1)
        return torch.cat([events, self.mask]).index_select(0, device.put_index(sources))

    def scaled(self, vectors: torch.Tensor) -> torch.Tensor:
        scale = self.config.cosine_scale
        return scale * self.comparable(vectors) if scale else vectors

    def _with_own(
        self,
        vectors: torch.Tensor,
        by_distance: torch.Tensor,
        items: torch.Tensor,
        ids: Array,
        seen: Seen,
        device: Device,
    ) -> Answers:
        span, put = self.config.max_session_length, device.put_index
        queries, cells = put(seen.queries), seen.queries * span + seen.columns
        places = put(seen.queries * (2 * span - 1) + span - 1 + seen.distances)
        boosts, weights = by_distance.view(-1, 2).index_select(0, places).unbind(1)
        rows = items.index_select(0, put(seen.events))
        vectors = self.scaled(vectors.index_add(0, queries, weights.exp()[:, None] * rows))
        plain = (vectors.index_select(0, queries) * rows).sum(1)
        own_items = np.full((len(vectors), span), -1)
        own_items.flat[cells] = ids[seen.events]
        scores = device.put(np.where(own_items < 0, -np.inf, 0).reshape(-1), vectors.dtype)
        scores = scores.index_add(0, put(cells), boosts + plain * device.put(seen.leads))
        return Answers(vectors, own_items, scores.view(own_items.shape))
