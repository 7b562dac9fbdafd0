"""--successor-boost: the items that followed each item in training, counted and not learned.

Rows of a few hundred weights blur the transitions of rare items, which counts keep exactly. The
counts only enter the ranking. In training each target would have counted itself.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import nn

from hpcrec.arrays import Array
from hpcrec.models.sessions.rng import places_in

KEPT = 32  # For each item.
_SHARES_BY_DISTANCE = (1.0, 0.3, 0.3)  # What a later item counts.
_SHARES_BY_AGE = (1.0, 0.35, 0.12)  # What the successors of a history's last items count.
_HALVING_EVENTS = 100  # The model learns a frequent item's successors itself.
_MOST_WAITING, _MOST_PAIRS = 1 << 22, 1 << 25  # Past the latter, the rarer half is forgotten.


def count_successors(
    histories: Iterable[tuple[Array, Array]], first_item: int, size: int
) -> tuple[Array, Array]:
    """Takes lengths and items. Gives [size, KEPT] successors and strengths, both padded with 0."""
    events, pairs, counts = np.zeros(size), [np.empty(0, np.int64)], [np.empty(0)]
    for lengths, items in histories:
        np.add.at(events, items, 1)
        places, known = places_in(lengths)[1], items >= first_item
        for distance, share in enumerate(_SHARES_BY_DISTANCE, 1):
            later = np.flatnonzero((places >= distance) & known & np.roll(known, distance))
            pairs.append(items[later - distance] * size + items[later])
            counts.append(np.full(len(later), share))
        if sum(map(len, pairs[1:])) > max(_MOST_WAITING, len(pairs[0])):
            pairs, counts = ([merged] for merged in _summed(pairs, counts))
    keys, totals = _summed(pairs, counts)
    order = np.lexsort((-totals, keys // size))
    (before, after), totals = np.divmod(keys[order], size), totals[order]
    kept = (ranks := np.arange(len(before)) - np.searchsorted(before, before)) < KEPT
    successors, strengths = np.zeros((size, KEPT), np.int32), np.zeros((size, KEPT), np.float32)
    cells, damping = (before[kept], ranks[kept]), 1 + events[before[kept]] / _HALVING_EVENTS
    successors[cells], strengths[cells] = after[kept], np.log1p(totals[kept]) / damping
    return successors, strengths


def _summed(pairs: list[Array], counts: list[Array]) -> tuple[Array, Array]:
    keys, places = np.unique(np.concatenate(pairs), return_inverse=True)
    totals = np.bincount(places, np.concatenate(counts), len(keys)).round(6)
    if len(keys) > _MOST_PAIRS:
        kept = np.sort(np.argsort(-totals, kind="stable")[: _MOST_PAIRS // 2])
        keys, totals = keys[kept], totals[kept]
    return keys, totals


class Successors(nn.Module):
    """What `count_successors` gave, as buffers, which checkpoints and exports hold."""

    items: torch.Tensor
    strengths: torch.Tensor
    depth = len(_SHARES_BY_AGE)

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("items", torch.zeros(size, KEPT, dtype=torch.int32))
        self.register_buffer("strengths", torch.zeros(size, KEPT))

    def forward(self, newest: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """[batch, depth] items, newest first and then zeros, to their successors and strengths.

        Both are [batch, depth * KEPT]. The strengths of an item that comes again add up.
        """
        by_age = newest.unbind(1)
        items = [self.items.index_select(0, own) for own in by_age]
        shares = zip(_SHARES_BY_AGE, by_age, strict=True)
        strengths = [share * self.strengths.index_select(0, own).double() for share, own in shares]
        return torch.cat(items, 1).long(), torch.cat(strengths, 1)
