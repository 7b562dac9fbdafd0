"""What a next-item encoder is told at its start, and given in each batch."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.models.sessions.bins import Bins, lay_out
from hpcrec.models.sessions.rng import Draw, Dropout, dropout_pool, dropout_starts, places_in
from hpcrec.runtime.device import Device


@dataclass(frozen=True, kw_only=True)
class SequenceFeatures:
    """The first argument of a next-item encoder's constructor."""

    width: int  # Of the tokens that go in, and of the states that come out.
    max_length: int
    causal: bool  # If so, a token's state must not depend on later tokens.


@dataclass(frozen=True, kw_only=True)
class SequenceInputs:
    """The argument of an encoder's `forward`, which returns a state for each token.

    The states are shaped like `tokens` or like `packed`, or are only those of the `queries`.
    """

    packed: torch.Tensor  # [tokens, width]: all sequences end to end, each with its oldest first.
    features: SequenceFeatures
    host_lengths: Array  # Some may be 0. The padded tensors leave those sequences out.
    queries: Array  # The rising places in `packed` whose states are used.
    device: Device
    draw: Draw | None = None  # In training, for random numbers that are keyed by sample.

    @cached_property
    def lengths(self) -> torch.Tensor:
        """[batch]"""
        return self.device.put_index(self.host_lengths[self.host_lengths > 0])

    @cached_property
    def padding(self) -> torch.Tensor:
        """[batch, max length], True after each sequence's end."""
        places = torch.arange(self.features.max_length, device=self.packed.device)
        return places >= self.lengths[:, None]

    @cached_property
    def tokens(self) -> torch.Tensor:
        """[batch, max length, width], with zeros after each sequence's end."""
        shape = len(self.lengths), self.features.max_length
        sources = np.full(shape[0] * shape[1], len(self.packed))
        sources[self._cells] = np.arange(len(self.packed))
        with_zeros = torch.nn.functional.pad(self.packed, (0, 0, 0, 1))
        return with_zeros.index_select(0, self.device.put_index(sources)).unflatten(0, shape)

    @cached_property
    def bins(self) -> Bins:
        """For attention without padding: several sequences share a bin of the max length."""
        return self._bins(self.features.max_length)

    @cached_property
    def short_bins(self) -> Bins:
        """The same, with bins no longer than the longest sequence."""
        return self._bins(int(self.host_lengths.max(initial=1)))

    def dropout(self, probability: float, widest: int) -> Dropout:
        """Follows the sample and not its batch. It takes up to `widest` values of each token."""
        if self.draw is None or not probability:
            return Dropout()
        pool = dropout_pool(self.draw.seed, probability, widest, self.device)
        return Dropout(pool, self.device.put_index(dropout_starts(self.draw, self.host_lengths)))

    def of_queries(self, states: torch.Tensor) -> torch.Tensor:
        """An encoder's result to [queries, width]."""
        if states.ndim == 3:
            cells = self.device.put_index(self._cells[self.queries])
            return states.flatten(0, 1).index_select(0, cells)
        if len(states) == len(self.queries):
            return states
        return states.index_select(0, self.device.put_index(self.queries))

    def _bins(self, span: int) -> Bins:
        return lay_out(self.host_lengths, self.queries, span, self.features.causal, self.device)

    @cached_property
    def _cells(self) -> Array:
        sequences, places = places_in(self.host_lengths[self.host_lengths > 0])
        return sequences * self.features.max_length + places
