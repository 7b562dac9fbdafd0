"""--successor-boost: the items that followed each item in training, counted and not learned.

Rows of a few hundred weights blur the transitions of rare items, which counts keep exactly. The
counts only enter the ranking. In training each target would have counted itself.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from hpcrec.arrays import Array
from hpcrec.models.sessions.rng import places_in

SUCCESSORS = "successors."  # How the names of its buffers start in a model.
_HALVING_EVENTS = 100  # The model learns a frequent item's successors itself.
_USUAL_LENGTH = 8  # Of the histories that the rules were chosen on.
_DAILY_FADING = 0.5
_MOST_WAITING, _MOST_PAIRS = 1 << 22, 1 << 25  # Past the latter, the rarer half is forgotten.


class Rule(NamedTuple):
    """How successors are counted. Stored models name theirs, so none may change."""

    kept: int  # For each item.
    shares_by_distance: tuple[float, ...]  # What a later item counts.
    shares_by_age: tuple[float, ...]  # What the successors of a history's last items count.
    knee: float = 1.0  # Strengths grow like the count up to here, and then like its logarithm.
    length_power: float = 0.0  # The pairs of a long history say less.
    density_power: float = 0.0  # Where histories are long, the model needs less help.
    recency: float = 0.0  # The weight of an item's lean towards the ends of histories.


RULES = {
    "near": Rule(32, (1.0, 0.3, 0.3), (1.0, 0.35, 0.12)),
    "wide": Rule(
        64, (1.0, *[0.5] * 9), (1.0, 0.5, 0.35),
        knee=3.0, length_power=0.2, density_power=0.5, recency=0.5,
    ),
}  # fmt: skip


def count_successors(
    histories: Iterable[tuple[Array, Array]], first_item: int, size: int, rule: Rule
) -> dict[str, Array]:
    """Takes lengths and items. Gives the buffers of `Successors`."""
    events, late_events, users = np.zeros(size), np.zeros(size), 0
    pairs, counts = [np.empty(0, np.int64)], [np.empty(0)]
    for lengths, items in histories:
        (owners, places), known = places_in(lengths), items >= first_item
        users += int(np.count_nonzero(lengths))
        np.add.at(events, items, 1)
        np.add.at(late_events, items, 0.5 ** (lengths[owners] - 1 - places))
        weights = (_USUAL_LENGTH / lengths[owners]) ** rule.length_power
        for distance, share in enumerate(rule.shares_by_distance, 1):
            later = np.flatnonzero((places >= distance) & known & np.roll(known, distance))
            pairs.append(items[later - distance] * size + items[later])
            counts.append(share * weights[later])
            if sum(map(len, pairs[1:])) > max(_MOST_WAITING, len(pairs[0])):
                pairs, counts = ([merged] for merged in _summed(pairs, counts))
    need = min(1, _USUAL_LENGTH * users / max(events.sum(), 1)) ** rule.density_power
    keys, totals = _summed(pairs, counts)
    scale = np.log1p(1) / np.log1p(1 / rule.knee)  # A count of 1 is as strong with any knee.
    totals = scale * np.log1p(totals / rule.knee) / (1 + events[keys // size] / _HALVING_EVENTS)
    successors, strengths = _largest(keys, totals, size, rule.kept)
    buffers = {"items": successors, "strengths": np.float32(need) * strengths}
    if rule.recency:
        # Items that are in demand now lie near the ends of histories more often than others do.
        expected = events * late_events.sum() / max(events.sum(), 1)
        lean = np.log1p(late_events) - np.log1p(expected)
        buffers["recency"] = (need * rule.recency * lean).astype(np.float32)
    return buffers


def add_day(earlier: Mapping[str, Array], today: Mapping[str, Array]) -> dict[str, Array]:
    """Takes and gives buffers. The earlier days' strengths fade."""
    (size, kept), pairs, strengths = today["items"].shape, [], []
    for buffers, share in ((earlier, _DAILY_FADING), (today, 1)):
        cells = np.nonzero(buffers["items"])
        pairs.append(cells[0] * size + buffers["items"][cells])
        strengths.append(share * buffers["strengths"][cells])
    items, sums = _largest(*_summed(pairs, strengths), size, kept)
    added = {"items": items, "strengths": sums}
    if "recency" in today:
        added["recency"] = _DAILY_FADING * earlier["recency"] + today["recency"]
    return added


def carried_over(buffers: Mapping[str, Array], size: int, renewed: Array) -> dict[str, Array]:
    """For a catalogue that has grown to `size`, and in which some ids start afresh."""
    grown = {name: np.zeros((size, *old.shape[1:]), old.dtype) for name, old in buffers.items()}
    for name, old in buffers.items():
        grown[name][: len(old)] = old
        grown[name][renewed] = 0
    stale = np.isin(grown["items"], renewed)
    grown["items"][stale] = grown["strengths"][stale] = 0
    return grown


def _largest(keys: Array, totals: Array, size: int, count: int) -> tuple[Array, Array]:
    """Each item's `count` successors with the largest totals, and those totals."""
    order = np.lexsort((-totals, keys // size))
    (before, after), totals = np.divmod(keys[order], size), totals[order]
    kept = (ranks := np.arange(len(before)) - np.searchsorted(before, before)) < count
    items, values = (np.zeros((size, count), kind) for kind in (np.int32, np.float32))
    cells = before[kept], ranks[kept]
    items[cells], values[cells] = after[kept], totals[kept]
    return items, values


def _summed(pairs: list[Array], counts: list[Array]) -> tuple[Array, Array]:
    keys, places = np.unique(np.concatenate(pairs), return_inverse=True)
    totals = np.bincount(places, np.concatenate(counts), len(keys)).round(6)
    if len(keys) > _MOST_PAIRS:
        kept = np.sort(np.argsort(-totals, kind="stable")[: _MOST_PAIRS // 2])
        keys, totals = keys[kept], totals[kept]
    return keys, totals


class Successors(nn.Module):
    """What `count_successors` gave, as buffers, which checkpoints and exports hold."""

    items: torch.Tensor  # [size, kept], like `strengths`. Both are padded with 0.
    strengths: torch.Tensor
    recency: torch.Tensor | None  # [size]: a strength that each item has after any history.

    def __init__(self, size: int, rule: Rule) -> None:
        super().__init__()
        self._shares, self.depth = rule.shares_by_age, len(rule.shares_by_age)
        self.register_buffer("items", torch.zeros(size, rule.kept, dtype=torch.int32))
        self.register_buffer("strengths", torch.zeros(size, rule.kept))
        self.register_buffer("recency", torch.zeros(size) if rule.recency else None)

    def forward(self, newest: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """[batch, depth] items, newest first and then zeros, to their successors and strengths.

        Both are [batch, depth * kept]. The strengths of an item that comes again add up.
        """
        by_age = newest.unbind(1)
        items = [self.items.index_select(0, own) for own in by_age]
        shares = zip(self._shares, by_age, strict=True)
        strengths = [share * self.strengths.index_select(0, own).double() for share, own in shares]
        return torch.cat(items, 1).long(), torch.cat(strengths, 1)
