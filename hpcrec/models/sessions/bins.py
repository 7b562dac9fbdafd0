"""Lays packed sessions into bins of one length, in which attention is a dense product.

Only attention sees the bins. Sessions stay whole and in order, so distances within them hold.
"""

from typing import NamedTuple

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.jit import kernel
from hpcrec.models.sessions.rng import places_in
from hpcrec.runtime.device import Device


class BinPositions(NamedTuple):
    """Where some of the tokens sit."""

    tokens: torch.Tensor | None  # None for all.
    occupants: torch.Tensor  # [bins * span] places among those tokens. 0 for the other seats.
    seats: torch.Tensor  # Of each of those tokens.

    def among(self, values: torch.Tensor) -> torch.Tensor:
        """[all tokens, ...] to [these tokens, ...]."""
        return values if self.tokens is None else values.index_select(0, self.tokens)

    def of_heads(self, values: torch.Tensor) -> torch.Tensor:
        """[bins, heads, span, size] to [these tokens, heads * size]."""
        return values.transpose(1, 2).flatten(2).flatten(0, 1).index_select(0, self.seats)


class Bins(NamedTuple):
    everyone: BinPositions
    queries: BinPositions
    barred: torch.Tensor  # [bins, 1, span, span]: whom each seat may not attend to.

    def by_head(self, values: torch.Tensor, heads: int) -> torch.Tensor:
        """[all tokens, heads * size] to [bins, heads, span, size]."""
        shape = self.barred.shape[0], self.barred.shape[2], heads, values.shape[1] // heads
        return values.index_select(0, self.everyone.occupants).view(shape).transpose(1, 2)

    def distances(self) -> torch.Tensor:
        """[span, span]: each seat less the seat that it looks at."""
        seats = torch.arange(self.barred.shape[2], device=self.barred.device)
        return seats[:, None] - seats

    def ages(self) -> torch.Tensor:
        """[all tokens]: how many tokens of its session come after each."""
        later = (~self.barred & (self.distances() > 0)).sum(2)
        return later.flatten().index_select(0, self.everyone.seats)


def lay_out(lengths: Array, queries: Array, span: int, causal: bool, device: Device) -> Bins:
    sessions, places = places_in(lengths)
    seats = _first_seats(lengths, span)[sessions] + places
    count = -(-(int(seats.max(initial=-1)) + 1) // span)
    owners = np.full(count * span, -1)  # Empty seats attend to each other, and are never read.
    owners[seats] = sessions
    barred = barred_seats(device.put_index(owners).view(count, span), causal)

    def seated(tokens: torch.Tensor | None, taken: Array) -> BinPositions:
        occupants = np.zeros(count * span, np.int64)
        occupants[taken] = np.arange(len(taken))
        return BinPositions(tokens, device.put_index(occupants), device.put_index(taken))

    everyone = seated(None, seats)
    if len(queries) == len(seats):
        return Bins(everyone, everyone, barred)
    return Bins(everyone, seated(device.put_index(queries), seats[queries]), barred)


def barred_seats(owners: torch.Tensor, causal: bool) -> torch.Tensor:
    """From the [bins, span] sessions that sit there to `Bins.barred`."""
    barred, span = owners[:, None, :, None] != owners[:, None, None, :], owners.shape[1]
    return barred | barred.new_ones(span, span).triu(1) if causal else barred


@kernel
def _first_seats(lengths: Array, span: int) -> Array:
    seats, seat = np.empty(len(lengths), np.int64), 0
    for i in range(len(lengths)):
        if seat % span + lengths[i] > span:
            seat += span - seat % span
        seats[i] = seat
        seat += lengths[i]
    return seats
