"""Masks, dropout and negatives as pure functions of seed, step and sample.

So they do not depend on which rank has a sample, and a checkpoint holds no generator.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.jit import kernel
from hpcrec.jit.hashing import mix
from hpcrec.runtime.device import Device

_MASK, _FORCED, _DROPOUT, _POOL, _NEGATIVES, _SUBSET, _SUBSET_POOL, _ITEMS = range(8)
_STARTS = 1 << 18


class Draw(NamedTuple):
    seed: int
    step: int
    samples: Array  # Each session's position in the epoch.

    def uniform(self, purpose: int, sessions: Array, places: Array) -> Array:
        return _uniform(self.seed, self.step, purpose, self.samples[sessions], places)


@kernel
def _uniform(seed: int, step: int, purpose: int, samples: Array, places: Array) -> Array:
    stream = mix(mix(mix(seed) + np.uint64(step)) + np.uint64(purpose))
    values = np.empty(len(places))
    for i in range(len(places)):
        bits = mix(mix(stream + np.uint64(samples[i])) + np.uint64(places[i]))
        values[i] = np.float64(bits >> np.uint64(11)) * 2.0**-53
    return values


def _sequence(seed: int, step: int, purpose: int, count: int) -> Array:
    return _uniform(seed, step, purpose, np.zeros(count, np.int64), np.arange(count))


def places_in(lengths: Array) -> tuple[Array, Array]:
    """For sessions laid end to end: each element's session, and its place in that."""
    sessions = np.repeat(np.arange(len(lengths)), lengths)
    return sessions, np.arange(len(sessions)) - (np.cumsum(lengths) - lengths)[sessions]


def hidden_events(draw: Draw, lengths: Array, probability: float) -> Array:
    """Which events to hide. Every session, of two or more, hides one and shows one at least."""
    sessions, places = places_in(lengths)
    hidden = draw.uniform(_MASK, sessions, places) < probability
    counts = np.bincount(sessions[hidden], minlength=len(lengths))
    alike = np.flatnonzero(((counts == 0) | (counts == lengths)) & (lengths > 1))
    chosen = draw.uniform(_FORCED, alike, np.zeros_like(alike)) * lengths[alike]
    hidden[(np.cumsum(lengths) - lengths)[alike] + chosen.astype(np.int64)] ^= True
    return hidden


def negatives(
    seed: int, step: int, draws: int, first: int, size: int, skew: float = 1.0
) -> tuple[Array, Array]:
    """Distinct rising ids in [first, size), and the log of each one's chance to be among them.

    The density falls as id ** -skew, which suits ids that are numbered by falling count. A skew
    of 1 is log-uniform.
    """
    span, power = np.log1p(size - first), 1 - skew
    shares, whole = _sequence(seed, step, _NEGATIVES, draws), np.expm1(power * span)
    logs = np.log1p(shares * whole) / power if power else shares * span
    places = np.unique(np.minimum(np.expm1(logs).astype(np.int64), size - first - 1))
    widths = np.log1p(1 / (places + 1))
    chances = (places + 1) ** power * np.expm1(power * widths) / whole if power else widths / span
    missed = 1 - chances
    return first + places, np.log1p(-(missed**draws))


class Subsets(NamedTuple):
    """Each target's own share of the negatives. It reads on from its start in a fixed pool."""

    pool: torch.Tensor
    starts: torch.Tensor
    share: float

    @staticmethod
    def drawn(
        draw: Draw, lengths: Array, asked: Array, share: float, widest: int, device: Device
    ) -> "Subsets":
        """For the events that are `asked`, among up to `widest` negatives."""
        starts = (draw.uniform(_SUBSET, *places_in(lengths))[asked] * _STARTS).astype(np.int64)
        return Subsets(_subset_pool(draw.seed, widest, device), device.put_index(starts), share)

    def left_out(self, targets: slice, negatives: int) -> torch.Tensor:
        """[targets, negatives]"""
        windows = (self.pool >= self.share).unfold(0, negatives, 1)
        return windows.index_select(0, self.starts[targets])


@lru_cache(maxsize=1)
def _subset_pool(seed: int, widest: int, device: Device) -> torch.Tensor:
    return device.put(_sequence(seed, 0, _SUBSET_POOL, _STARTS + widest).astype(np.float32))


@lru_cache(maxsize=3)
def dropout_pool(seed: int, probability: float, widest: int, device: Device) -> torch.Tensor:
    kept = _sequence(seed, 0, _POOL, 2 * _STARTS + widest) >= probability
    return device.put(kept.astype(np.float32) / np.float32(1 - probability))


def dropout_starts(draw: Draw, lengths: Array) -> Array:
    return (draw.uniform(_DROPOUT, *places_in(lengths)) * _STARTS).astype(np.int64)


def drop_items(
    rows: torch.Tensor, ids: Array, probability: float, draw: Draw, device: Device
) -> torch.Tensor:
    """Dropout of the table itself: in a step, an item loses the same weights wherever it stands."""
    if not probability:
        return rows
    shares = _uniform(draw.seed, draw.step, _ITEMS, ids.astype(np.int64), np.zeros(len(ids), int))
    pool = dropout_pool(draw.seed, probability, rows.shape[1], device)
    return Dropout(pool, device.put_index((shares * _STARTS).astype(np.int64)))(rows, None)


class Dropout:
    """One step's dropout. Each token reads on from its own start in a fixed pool of factors.

    That is one gather on any device, where a generator would be slower and depend on the batch.
    """

    def __init__(self, pool: torch.Tensor | None = None, starts: torch.Tensor | None = None):
        """With no pool, it drops nothing."""
        self._pool, self._starts = pool, starts
        self._read = 0

    def factors(self, width: int, tokens: torch.Tensor | None) -> torch.Tensor | None:
        """[tokens, width], for all tokens if none are named."""
        if self._pool is None or self._starts is None:
            return None
        starts = self._starts if tokens is None else self._starts.index_select(0, tokens)
        windows = self._pool[self._read :].unfold(0, width, 1)
        self._read = (self._read + width) % _STARTS
        return windows.index_select(0, starts)

    def __call__(self, values: torch.Tensor, tokens: torch.Tensor | None) -> torch.Tensor:
        factors = self.factors(values.shape[1], tokens)
        return values if factors is None else values * factors
