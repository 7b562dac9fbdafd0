"""Recall, NDCG, MRR and coverage of ranked lists, each of which has one relevant item."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpcrec.arrays import Array
from hpcrec.training.task import Metrics

SHOWN = ("recall", "ndcg", "mrr", "coverage")


class ListSums(NamedTuple):
    """All that the metrics need to know of some lists."""

    hits: Array  # By place.
    items: Array  # Those that are on a list.
    places: Array  # The best that each has, from 0.

    def merge(self, other: "ListSums") -> "ListSums":
        items, places = np.append(self.items, other.items), np.append(self.places, other.places)
        order = np.argsort(places, kind="stable")
        items, firsts = np.unique(items[order], return_index=True)
        return ListSums(self.hits + other.hits, items, places[order[firsts]])

    def metrics(self, cutoffs: Sequence[int], samples: int, catalogue: int) -> Metrics:
        places = np.arange(1, len(self.hits) + 1)
        gains = {"recall": np.ones(len(places)), "ndcg": 1 / np.log2(1 + places), "mrr": 1 / places}
        gains["avg_precision"] = gains["mrr"]  # Transformers4Rec's name.
        figures = {
            f"{name}@{k}": float(self.hits[:k] @ gain[:k]) / max(samples, 1)
            for name, gain in gains.items()
            for k in cutoffs
        }
        for k in cutoffs:
            figures[f"coverage@{k}"] = int((self.places < k).sum()) / max(catalogue, 1)
        return figures if samples else dict.fromkeys(figures)


class ListCounter:
    """Takes one recommender's lists, batch by batch."""

    def __init__(self, depth: int, table_size: int) -> None:
        self._hits = np.zeros(depth, np.int64)
        # Counted from the list's end, so that items on no list take no memory.
        self._heights = np.zeros(table_size, np.int16)

    def add(self, lists: Array, targets: Array) -> None:
        """Lists end in negative ids if they are short."""
        depth = len(self._hits)
        self._hits += (lists[:, :depth] == targets[:, None]).sum(0)
        rows, places = np.nonzero(lists[:, :depth] >= 0)
        np.maximum.at(self._heights, lists[rows, places], (depth - places).astype(np.int16))

    def sums(self) -> ListSums:
        items = np.flatnonzero(self._heights)
        return ListSums(self._hits, items, len(self._hits) - self._heights[items])
