"""What the transformer is shown of a batch of sessions, and where it is asked. On the host."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hpcrec.arrays import Array
from hpcrec.jit import kernel
from hpcrec.models.sessions.rng import places_in


@dataclass(frozen=True)
class Sessions:
    """Events laid end to end, session by session and oldest first."""

    lengths: Array
    ids: Array  # [events, tables]. The first table is the items'.
    numbers: Array  # [events, numeric features]

    def only(self, kept: Array) -> "Sessions":
        """Takes a truth value for each event."""
        lengths = np.bincount(places_in(self.lengths)[0][kept], minlength=len(self.lengths))
        return Sessions(lengths, self.ids[kept], self.numbers[kept])

    def newest(self, count: int) -> "Sessions":
        return self.only(self._ages() < count)

    def without_last(self) -> "Sessions":
        return self.only(self._ages() > 0)

    def in_pieces(self, events: int) -> Iterator[tuple["Sessions", slice]]:
        """Consecutive sessions with about so many events, and where those lie. One at least."""
        ends = np.append(0, np.cumsum(self.lengths))
        cuts = 1 + np.flatnonzero(np.diff(ends[:-1] // events))
        for first, last in pairwise([0, *cuts, len(self.lengths)]):
            own = slice(ends[first], ends[last])
            yield Sessions(self.lengths[first:last], self.ids[own], self.numbers[own]), own

    def _ages(self) -> Array:
        sessions, places = places_in(self.lengths)
        return self.lengths[sessions] - 1 - places


class Seen(NamedTuple):
    """The pairs of a query and an event that it may look at, by rising query."""

    queries: Array
    events: Array
    distances: Array  # The query's place less the event's.
    columns: Array  # Equal for a query's events of one item, and below the session's length.
    leads: Array  # True for the first pair in each column.


@dataclass(frozen=True)
class ModelInput:
    """A hidden event is not in here at all, so none of its features can leak."""

    shown: Sessions
    lengths: Array  # In tokens.
    masks: Array  # Whether each token is the mask. The others are the shown events, in order.
    queries: Array  # Rising tokens.
    causal: bool

    @staticmethod
    def masked(sessions: Sessions, hidden: Array) -> "ModelInput":
        shown = sessions.only(~hidden)
        return ModelInput(shown, sessions.lengths, hidden, np.flatnonzero(hidden), causal=False)

    @staticmethod
    def every_next(histories: Sessions) -> "ModelInput":
        tokens = len(histories.ids)
        masks = np.zeros(tokens, np.bool_)
        return ModelInput(histories, histories.lengths, masks, np.arange(tokens), causal=True)

    @staticmethod
    def next_item(histories: Sessions, causal: bool) -> "ModelInput":
        """One query for each history, none of which may be empty."""
        lengths = histories.lengths + (not causal)
        masks, last = np.zeros(lengths.sum(), np.bool_), np.cumsum(lengths) - 1
        masks[last] = not causal
        return ModelInput(histories, lengths, masks, last, causal)

    def seen(self, first_item: int) -> Seen:
        """Leaves out ids below `first_item`, which stand for no one item."""
        (starts, ends, items), places = self._in_view(), places_in(self.lengths)[1]
        queries, tokens, firsts = _pairs(starts, ends, items, first_item).T.copy()
        events = (np.cumsum(~self.masks) - 1)[tokens]
        distances = self.queries[queries] - tokens
        return Seen(queries, events, distances, places[firsts], firsts == tokens)

    def shown_items(self) -> Array:
        """[queries, longest]: the items that each query may look at, among -1s."""
        starts, ends, items = self._in_view()
        queries, places = places_in(ends - starts)
        table = np.full((len(starts), self.lengths.max(initial=0)), -1)
        table[queries, places] = items[starts[queries] + places]
        return table

    def _in_view(self) -> tuple[Array, Array, Array]:
        """Each query's first and end token, and each token's item, with -1 for the mask."""
        sessions, places = places_in(self.lengths)
        starts = self.queries - places[self.queries]
        ends = self.queries + 1 if self.causal else starts + self.lengths[sessions[self.queries]]
        items = np.full(len(self.masks), -1)
        items[~self.masks] = self.shown.ids[:, 0]
        return starts, ends, items


@kernel
def _pairs(starts: Array, ends: Array, items: Array, first_item: int) -> Array:
    """Query, token, and the first token with the same item."""
    pairs, count = np.empty(((ends - starts).sum(), 3), np.int64), 0
    for query in range(len(starts)):
        for token in range(starts[query], ends[query]):
            if items[token] >= first_item:
                first = starts[query]
                while items[first] != items[token]:
                    first += 1
                pairs[count, 0], pairs[count, 1], pairs[count, 2] = query, token, first
                count += 1
    return pairs[:count]
