"""Ranking metrics of the model and of the counting baselines, from one pass's scores."""

import operator
from collections.abc import Callable
from dataclasses import astuple, dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np

from hpcrec.arrays import Array
from hpcrec.comm.merging import InRowOrder, merged
from hpcrec.comm.world import World
from hpcrec.data.sessions.config import CUTOFFS, DaysConfig
from hpcrec.data.sessions.days import Days
from hpcrec.embedding.keys import owners_of
from hpcrec.errors import JobError
from hpcrec.models.sessions.baselines import BASELINES, Counting
from hpcrec.runtime.meter import Meter
from hpcrec.tasks.next_item.predictions import PredictionWriter
from hpcrec.tasks.next_item.records import unpack
from hpcrec.text_table import aligned
from hpcrec.training.task import Metrics

DEPTH = max(CUTOFFS)
_NAMES = ("model", *BASELINES)
_PLACES = np.arange(1, DEPTH + 1)
# With one relevant item, each metric is a function of its place.
_GAINS = {"recall": np.ones(DEPTH), "ndcg": 1 / np.log2(1 + _PLACES), "avg_precision": 1 / _PLACES}
METRICS = tuple(f"{name}@{cutoff}" for name in _GAINS for cutoff in CUTOFFS)


class Evaluations:
    """A run's, by rising stage. The baselines count a day when they first need it.

    Rank 0 alone reads and counts the days. It deals out each item's most frequent successors, and
    a session's baselines are scored on the rank that has those of its last item.
    """

    def __init__(self, days: Days, config: DaysConfig, meter: Meter) -> None:
        self._days, self._config, self._meter = days, config, meter
        self._counting, self._stages_counted = Counting(days.first_item), 0

    def start(
        self, stage: int, split: str, predictions: Path | None, world: World
    ) -> "_Evaluation":
        """Collective. Only rank 0's `predictions` count."""
        days, writer = self._days, None
        if predictions is not None:
            sessions = days.stages[stage].splits[split].session_ids()
            writer = PredictionWriter(predictions, self._config.top_k, sessions, days.vocabulary())
        counted = None if self._config.no_baselines else cache(partial(self._dealt, stage, world))
        return _Evaluation(days.stages[stage].next_day, days.first_item, counted, writer, world)

    def _dealt(self, last: int, world: World) -> Counting:
        if world.is_root:
            self._count_through(last)
        successors, popular = self._counting.leading(DEPTH)
        (own,) = world.send_to(owners_of(successors[:, 0].copy(), world.size), successors)
        return Counting(self._days.first_item, own, world.from_root(lambda: popular))

    def _count_through(self, last: int) -> None:
        for stage in self._days.stages[self._stages_counted : last + 1]:
            self._counting.start_day()
            for samples in stage.splits["train"].pieces():
                self._counting.add(unpack(samples))
                self._meter.beat()
            self._stages_counted += 1


@dataclass
class _Sums:
    rows: int = 0
    samples: int = 0
    known: int = 0
    loss: float = 0.0
    # By recommender and place.
    hits: Array = field(default_factory=lambda: np.zeros((len(_NAMES), DEPTH), np.int64))

    def add_hits(self, name: str, items: Array, targets: Array) -> None:
        self.hits[_NAMES.index(name)] += (items == targets[:, None]).sum(0)

    def merge(self, other: "_Sums") -> "_Sums":
        return _Sums(*map(operator.add, astuple(self), astuple(other)))

    def metrics(self, name: str) -> Metrics:
        hits = self.hits[_NAMES.index(name)]
        sums = (float(hits[:k] @ gain[:k]) for gain in _GAINS.values() for k in CUTOFFS)
        means = (total / self.samples if self.samples else None for total in sums)
        return dict(zip(METRICS, means, strict=True))


class _Evaluation:
    """An unknown target is a miss for everyone, and has no loss."""

    def __init__(
        self,
        day: int,
        first_item: int,
        counted: Callable[[], Counting] | None,
        writer: PredictionWriter | None,
        world: World,
    ) -> None:
        self._day, self._first_item, self._counted, self._writer = day, first_item, counted, writer
        self._world, self._sums, self._rows_written = world, _Sums(), 0
        saves = world.from_root(lambda: writer is not None)
        self._saved = InRowOrder(self._write, world) if saves else None

    def add(self, scores: Array, global_size: int) -> None:
        sums, known = self._sums, scores[scores["target"] >= max(self._first_item, 1)]
        if not np.isfinite(known["loss"]).all():
            raise JobError("the model's scores are NaN or infinite. Lower --learning-rate.")
        sums.rows += len(scores)
        sums.samples += int(np.count_nonzero(scores["target"]))
        sums.known += len(known)
        sums.loss += float(known["loss"].sum())
        sums.add_hits("model", known["items"][:, :DEPTH], known["target"])
        if self._counted:
            owners = owners_of(known["history"][:, 0].copy(), self._world.size)
            histories, targets = self._world.send_to(owners, known["history"], known["target"])
            for name, items in self._counted().recommend(histories, DEPTH).items():
                sums.add_hits(name, items, targets)
        if self._saved:
            self._saved.add(scores, global_size)

    def finish(self) -> Metrics:
        if self._saved:
            self._saved.flush()
        if self._writer is not None:
            self._writer.close()
        whole = merged(self._sums, _Sums.merge, self._world)
        return self._world.from_root(partial(self._figures, whole))

    def _write(self, scores: Array) -> None:
        assert self._writer is not None
        scored = np.flatnonzero(scores["target"])
        self._writer.add(self._rows_written + scored, scores[scored])
        self._rows_written += len(scores)

    def _figures(self, sums: _Sums) -> Metrics:
        return {
            "day": self._day,
            "samples": sums.samples,
            "skipped": sums.rows - sums.samples,
            "loss": sums.loss / sums.known if sums.known else None,
            **sums.metrics("model"),
            "baselines": {name: sums.metrics(name) for name in BASELINES if self._counted},
        }


def result_lines(split: str, figures: Metrics) -> list[str]:
    title, skipped = f"Day {figures['day']}, {split} set", figures["skipped"]
    short = f", and {skipped:,} of under two items left out" if skipped else ""
    if not figures["samples"]:
        return [f"{title}: no sessions to score{short}."]
    loss = "" if figures["loss"] is None else f", loss {figures['loss']:.4f}"
    rows = {"model": figures} | {BASELINES[name]: f for name, f in figures["baselines"].items()}
    table = [(f"  {name}", *(f"{own[m]:.4f}" for m in METRICS)) for name, own in rows.items()]
    heading = f"{title}: {figures['samples']:,} sessions{loss}{short}"
    return [heading, *aligned([("", *METRICS), *table])]
