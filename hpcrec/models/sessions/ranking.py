"""Inference: histories in, the best items out. Evaluation calls nothing else.

The catalogue is scanned in float32 for a shortlist. The transformer and the shortlist's scores are
in float64, so that a session's result does not depend on which others share its batch.
"""

import copy
from collections.abc import Callable, Iterable
from itertools import starmap
from typing import NamedTuple, Protocol

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.jit import kernel
from hpcrec.models.sessions.config import SessionConfig
from hpcrec.models.sessions.model import NextItemModel
from hpcrec.models.sessions.prompts import ModelInput, Sessions
from hpcrec.models.sessions.softmax import strike
from hpcrec.runtime.device import Device

NO_ITEM = -1
PIECE_ITEMS = 1 << 14
MOST_PAIRS = 1 << 22  # Of a token and a place that it may attend to, in one pass of the encoder.
_QUERIES_AT_A_TIME = 256
_SPARE = 8  # More than were asked for, as float32 may misorder near ties.


class Shortlist(NamedTuple):
    """Each query's best among some of the items, in no order."""

    ids: Array  # [queries, count], with NO_ITEM where there were too few.
    scores: Array
    log_totals: Array  # [queries]: logsumexp over those items.


Scan = Callable[[Iterable[tuple[Array, Array]], Array, Array], Shortlist]


class Catalogue(Protocol):
    """The item table, as ranking needs it."""

    def rows(self, ids: Array) -> Array:
        """The item table's."""

    def shortlist(self, scan: Scan, vectors: Array, struck: Array) -> Shortlist:
        """Gives `scan` pieces of rising ids with their rows, and each query's vector and struck."""


class ArrayCatalogue:
    """An item table in one array, which may be mapped from a file."""

    def __init__(self, table: Array, first_item: int) -> None:
        self._table, self._first = table, first_item

    def rows(self, ids: Array) -> Array:
        return self._table[ids]

    def shortlist(self, scan: Scan, vectors: Array, struck: Array) -> Shortlist:
        pieces = id_pieces(self._first, len(self._table), PIECE_ITEMS)
        return scan(((ids, self._table[ids[0] : ids[-1] + 1]) for ids in pieces), vectors, struck)


class Without:
    """A catalogue less some items. `is_left_out` takes ids, and gives a mask."""

    def __init__(self, whole: Catalogue, is_left_out: Callable[[Array], Array]) -> None:
        self._whole, self._is_left_out = whole, is_left_out

    def rows(self, ids: Array) -> Array:
        return self._whole.rows(ids)

    def shortlist(self, scan: Scan, vectors: Array, struck: Array) -> Shortlist:
        def kept(ids: Array, rows: Array) -> tuple[Array, Array]:
            out = self._is_left_out(ids)
            return (ids[~out], rows[~out]) if out.any() else (ids, rows)

        def scan_kept(pieces: Iterable[tuple[Array, Array]], *queries: Array) -> Shortlist:
            return scan(starmap(kept, pieces), *queries)

        return self._whole.shortlist(scan_kept, vectors, struck)


def id_pieces(first: int, end: int, size: int) -> Iterable[Array]:
    return (np.arange(start, min(start + size, end)) for start in range(first, end, size))


class Ranking(NamedTuple):
    ids: Array  # [histories, k] by falling score, then rising id. NO_ITEM past the catalogue's end.
    scores: Array  # Logits, in float64.
    log_totals: Array  # A score less this is the log of the item's probability.
    score_of: Callable[[Array], Array]  # Takes one item for each history.


def histories_of(sessions: Sessions, config: SessionConfig) -> Sessions:
    """The part of them that the model reads."""
    return sessions.newest(config.max_session_length - 1)


class Recommender:
    def __init__(self, model: NextItemModel, device: Device) -> None:
        """Copies the model as it is now, without its item table."""
        left_out = {id(model.items): None, id(model.successors): None}
        self._successors = model.successors
        self._recency = None if model.successors is None else model.successors.recency
        self._model = copy.deepcopy(model, left_out).double().requires_grad_(False)
        self._device = device

    def rank(
        self,
        histories: Sessions,
        rows: torch.Tensor,
        catalogue: Catalogue,
        k: int,
        seen: Array | None = None,
    ) -> Ranking:
        """`histories` come from `histories_of`, and have an event each at least.

        `rows` is [their events, tables, embedding dimension]. `seen` has a row for each history
        with all its items, among zeros. They are then left out of the catalogue.
        """
        model = self._model
        vectors, own, own_scores = self.answers(histories, rows)
        if seen is not None:
            own, own_scores = own[:, :0], own_scores[:, :0]
        newest = histories.ids[np.cumsum(histories.lengths) - 1, :1]
        own_scores = own_scores + model.config.repeat_boost * (own != newest)

        def exact(ids: Array) -> Array:
            cells, scores = np.nonzero(ids != NO_ITEM), np.full(ids.shape, -np.inf)
            distinct, places = np.unique(ids[cells], return_inverse=True)
            rows = model.comparable(torch.tensor(catalogue.rows(distinct)).double()).numpy()
            scores[cells] = _products(rows, places, vectors, cells[0].copy())
            scores[cells] += self._recency_boosts(distinct)[places]
            return scores

        if self._successors is not None:
            # They are scored like the session's own items: exactly, and apart from the scan.
            own_scores = own_scores + self._recency_boosts(own.clip(0))
            barred = own[:, :0] if seen is None else seen
            boosted, boosts = _added_up(own, *self._boosts(histories), barred)
            own_scores = boosts + np.hstack([own_scores, exact(boosted[:, own.shape[1] :])])
            own = boosted

        def score_of(items: Array) -> Array:
            among_own = own == items[:, None]
            own_score = np.where(among_own, own_scores, 0).sum(1)
            return np.where(among_own.any(1), own_score, exact(items[:, None])[:, 0])

        def scan(pieces: Iterable[tuple[Array, Array]], vectors: Array, struck: Array) -> Shortlist:
            return self._scan(pieces, vectors, struck, k + _SPARE)

        struck = own if seen is None else np.hstack([own, seen])
        others = catalogue.shortlist(scan, vectors.astype(np.float32), struck)
        listed, _ = _best(others.ids, others.scores, k + _SPARE)
        ids, scores = _best(np.hstack([listed, own]), np.hstack([exact(listed), own_scores]), k)
        totals = np.logaddexp.reduce(np.column_stack([own_scores, others.log_totals]), axis=1)
        return Ranking(ids, scores, totals, score_of)

    def answers(self, histories: Sessions, rows: torch.Tensor) -> tuple[Array, Array, Array]:
        """The fields of `Answers`, on the host. Takes what `rank` does."""
        pieces = histories.in_pieces(MOST_PAIRS // self._model.config.max_session_length)
        answers = [self._answers(piece, rows[events]) for piece, events in pieces]
        vectors, own, own_scores = map(np.concatenate, zip(*answers, strict=True))
        return vectors, own, own_scores

    def _answers(self, histories: Sessions, rows: torch.Tensor) -> tuple[Array, Array, Array]:
        prompt = ModelInput.next_item(histories, causal=self._model.config.objective == "causal")
        answers = self._model(prompt, rows.detach().double(), self._device)
        return self._get(answers.vectors), answers.own_items, self._get(answers.own_scores)

    def _boosts(self, histories: Sessions) -> tuple[Array, Array]:
        assert self._successors is not None
        depth, ends = self._successors.depth, np.cumsum(histories.lengths)
        events = (ends[:, None] - 1 - np.arange(depth)).clip(0)
        newest = histories.ids[events, 0] * (np.arange(depth) < histories.lengths[:, None])
        items, strengths = map(self._get, self._successors(self._device.put_index(newest)))
        return items, self._model.config.successor_boost * strengths

    def _recency_boosts(self, ids: Array) -> Array:
        if self._recency is None or not ids.size:
            return np.zeros(ids.shape)
        strengths = self._recency.index_select(0, self._device.put_index(ids.ravel())).double()
        return self._model.config.successor_boost * self._get(strengths).reshape(ids.shape)

    def _scan(
        self, pieces: Iterable[tuple[Array, Array]], vectors: Array, struck: Array, count: int
    ) -> Shortlist:
        device = self._device
        queries = device.put(vectors)
        best = queries.new_full((len(queries), count), -torch.inf)
        best_ids = torch.full_like(best, NO_ITEM, dtype=torch.int64)
        totals = queries.new_full((len(queries),), -torch.inf, dtype=torch.float64)
        for ids, rows in pieces:
            items, numbers = self._model.comparable(device.put(rows)), device.put_index(ids)
            recency = None if self._recency is None else self._recency.index_select(0, numbers)
            for start in range(0, len(queries) if len(ids) else 0, _QUERIES_AT_A_TIME):
                part = slice(start, start + _QUERIES_AT_A_TIME)
                scores = queries[part] @ items.T
                if recency is not None:
                    scores.add_(recency, alpha=self._model.config.successor_boost)
                strike(scores, ids, struck[part], device)
                top, places = scores.topk(min(count, len(ids)), dim=1)
                peaks = top[:, :1]
                total = scores.sub_(peaks).exp_().sum(1).double().log() + peaks[:, 0]
                totals[part] = torch.logaddexp(totals[part], total)
                best[part], kept = torch.cat([best[part], top], dim=1).topk(count, dim=1)
                best_ids[part] = torch.cat([best_ids[part], numbers[places]], dim=1).gather(1, kept)
        best_ids.masked_fill_(best <= torch.finfo(best.dtype).min, NO_ITEM)  # Struck out.
        return Shortlist(self._get(best_ids), self._get(best), self._get(totals))

    def _get(self, tensor: torch.Tensor) -> Array:
        return self._device.collect(self._device.download(tensor)).numpy()


@kernel
def _products(rows: Array, row_of: Array, vectors: Array, vector_of: Array) -> Array:
    products = np.zeros(len(row_of))
    for pair in range(len(row_of)):
        row, vector, total = rows[row_of[pair]], vectors[vector_of[pair]], 0.0
        for column in range(len(row)):
            total += row[column] * vector[column]
        products[pair] = total
    return products


@kernel
def _added_up(own: Array, items: Array, boosts: Array, barred: Array) -> tuple[Array, Array]:
    """Each row's `own`, then its other `items` once, and the summed `boosts` of both.

    It passes over the item 0, and those that are `barred`, which end at a 0.
    """
    listed = np.full((len(own), own.shape[1] + items.shape[1]), NO_ITEM)
    listed[:, : own.shape[1]], sums = own, np.zeros(listed.shape)
    for row in range(len(own)):
        filled = own.shape[1]
        for column in range(items.shape[1]):
            item, place = items[row, column], 0
            while place < barred.shape[1] and barred[row, place] not in (0, item):
                place += 1
            if item == 0 or (place < barred.shape[1] and barred[row, place] == item):
                continue
            place = 0
            while place < filled and listed[row, place] != item:
                place += 1
            listed[row, place], filled = item, max(filled, place + 1)
            sums[row, place] += boosts[row, column]
    return listed, sums


def _best(ids: Array, scores: Array, count: int) -> tuple[Array, Array]:
    order = np.lexsort((ids, -scores), axis=1)[:, :count]
    return np.take_along_axis(ids, order, axis=1), np.take_along_axis(scores, order, axis=1)
