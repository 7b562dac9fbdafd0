"""Recommenders that only count. A model is worth training if it beats them."""

import numpy as np

from hpcrec.arrays import Array
from hpcrec.jit import kernel
from hpcrec.models.sessions.prompts import Sessions
from hpcrec.models.sessions.rng import places_in

BASELINES = {
    "popular": "most popular items",
    "successors": "successors of the last item",
    "session_and_successors": "the session's items, then successors",
}
_EARLIER_ITEMS = 6
_MOST_COUNTS = 1 << 24  # Past this, the rarer half is forgotten.
_NONE = -1


class _Counts:
    """How often each item came after each other."""

    def __init__(self, rows: Array | None = None) -> None:
        """Rows hold before, after and count, in the order that `leading` gives."""
        self._rows = np.empty((0, 3), np.int64) if rows is None else np.asfortranarray(rows)
        self._waiting: list[Array] = []

    def add(self, before: Array, after: Array) -> None:
        self._waiting.append(np.column_stack([before, after, np.ones_like(after, np.int64)]))
        if sum(map(len, self._waiting)) > _MOST_COUNTS // 4:
            self._merge()

    def most_frequent(self, before: Array, count: int) -> Array:
        """[before, count], by falling count and then rising id."""
        if self._waiting:
            self._merge()
        firsts = self._rows[:, 0]
        places = np.searchsorted(firsts, before)[:, None] + np.arange(count)
        found = places < np.searchsorted(firsts, before, side="right")[:, None]
        items = np.full(places.shape, _NONE)
        items[found] = self._rows[places[found], 1]
        return items

    def leading(self, count: int) -> Array:
        """The rows that `most_frequent` needs for so many items."""
        if self._waiting:
            self._merge()
        firsts = self._rows[:, 0]
        return self._rows[np.arange(len(firsts)) - np.searchsorted(firsts, firsts) < count]

    def _merge(self) -> None:
        rows, self._waiting = np.concatenate([self._rows, *self._waiting]), []
        rows = rows[np.lexsort((rows[:, 1], rows[:, 0]))]
        starts = np.flatnonzero(np.diff(rows[:, :2], axis=0, prepend=_NONE).any(1))
        rows = np.column_stack([rows[starts, :2], np.add.reduceat(rows[:, 2], starts)])
        if len(rows) > _MOST_COUNTS:
            rows = rows[np.sort(np.argsort(-rows[:, 2], kind="stable")[: _MOST_COUNTS // 2])]
        # By column, so that searching one copies nothing.
        self._rows = np.asfortranarray(rows[np.lexsort((-rows[:, 2], rows[:, 0]))])


class Counting:
    """Successors count over all days so far, and popularity over the last."""

    def __init__(
        self, first_item: int, successors: Array | None = None, popular: Array | None = None
    ) -> None:
        """It may start from what another's `leading` gave."""
        self._first_item = first_item
        self._successors, self._popular = _Counts(successors), _Counts(popular)

    def leading(self, k: int) -> tuple[Array, Array]:
        """The counts that lists of k need. A successor's row starts with the item before it."""
        return self._successors.leading(k), self._popular.leading(k)

    def start_day(self) -> None:
        self._popular = _Counts()

    def add(self, sessions: Sessions) -> None:
        items = sessions.ids[:, 0]
        known = items >= self._first_item
        self._popular.add(np.zeros_like(items[known]), items[known])
        follows = np.flatnonzero((places_in(sessions.lengths)[1] > 0) & known & np.roll(known, 1))
        self._successors.add(items[follows - 1], items[follows])

    def recommend(self, histories: Array, k: int, exclude_seen: bool = False) -> dict[str, Array]:
        """[histories, k] for each baseline. Takes items, newest first, padded with zeros."""
        barred = np.ascontiguousarray(histories if exclude_seen else histories[:, :0], np.int64)
        needed = k + barred.shape[1]
        popular = self._popular.most_frequent(np.zeros(len(histories), np.int64), needed)
        successors = self._successors.most_frequent(histories[:, 0], needed)
        lists = [[popular], [successors, popular]]
        if not exclude_seen:
            earlier = histories[:, 1:].astype(np.int64)
            earlier[(earlier < self._first_item) | (earlier == histories[:, :1])] = _NONE
            lists.append([_distinct(earlier, barred, _EARLIER_ITEMS), successors, popular])
        named = zip(baseline_names(exclude_seen), lists, strict=True)
        return {name: _distinct(np.hstack(parts), barred, k) for name, parts in named}


def baseline_names(exclude_seen: bool) -> list[str]:
    """The last one recommends what was seen."""
    return list(BASELINES)[: -1 if exclude_seen else None]


@kernel
def _distinct(candidates: Array, barred: Array, count: int) -> Array:
    """The first so many of each row that are not among its `barred`, which end at a 0."""
    chosen = np.full((len(candidates), count), _NONE, np.int64)
    for row in range(len(candidates)):
        filled = 0
        for item in candidates[row]:
            if item == _NONE or filled == count:
                continue
            new = True
            for place in range(filled):
                new = new and chosen[row, place] != item
            for other in barred[row]:
                if other == 0:
                    break
                new = new and other != item
            if new:
                chosen[row, filled] = item
                filled += 1
    return chosen
