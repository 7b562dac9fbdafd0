"""Ranking metrics of the model and of the counting baselines, from one pass's scores."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from hpcrec.arrays import Array
from hpcrec.data.sessions.config import CUTOFFS, DaysConfig
from hpcrec.data.sessions.days import Days
from hpcrec.errors import JobError
from hpcrec.meter import Meter
from hpcrec.models.sessions.counting import BASELINES, Counting
from hpcrec.tasks.next_item.predictions import PredictionWriter
from hpcrec.tasks.next_item.records import unpack
from hpcrec.tasks.task import Figures

DEPTH = max(CUTOFFS)
_PLACES = np.arange(1, DEPTH + 1)
# With one relevant item, each metric is a function of its place.
_GAINS = {"recall": np.ones(DEPTH), "ndcg": 1 / np.log2(1 + _PLACES), "avg_precision": 1 / _PLACES}
METRICS = tuple(f"{name}@{cutoff}" for name in _GAINS for cutoff in CUTOFFS)


class Evaluations:
    """A run's, by rising stage. The baselines count a day when they first need it."""

    def __init__(self, days: Days, config: DaysConfig, meter: Meter) -> None:
        self._days, self._config, self._meter = days, config, meter
        self._counting, self._stages_counted = Counting(days.first_item), 0

    def start(self, stage: int, split: str, predictions: Path | None) -> "_Evaluation":
        days, writer = self._days, None
        if predictions is not None:
            sessions = days.stages[stage].splits[split].session_ids()
            writer = PredictionWriter(predictions, self._config.top_k, sessions, days.vocabulary())
        counted = None if self._config.no_baselines else partial(self._count_through, stage)
        return _Evaluation(days.stages[stage].next_day, days.first_item, counted, writer)

    def _count_through(self, last: int) -> Counting:
        for stage in self._days.stages[self._stages_counted : last + 1]:
            self._counting.start_day()
            for samples in stage.splits["train"].pieces():
                self._counting.add(unpack(samples))
                self._meter.beat()
            self._stages_counted += 1
        return self._counting


class _Evaluation:
    """An unknown target is a miss for everyone, and has no loss."""

    def __init__(
        self,
        day: int,
        first_item: int,
        counted: Callable[[], Counting] | None,
        writer: PredictionWriter | None,
    ) -> None:
        self._day, self._first_item, self._counted, self._writer = day, first_item, counted, writer
        self._hits: dict[str, Array] = defaultdict(lambda: np.zeros(DEPTH, np.int64))  # By place.
        self._rows = self._samples = self._known = 0
        self._loss = 0.0

    def add(self, scores: Array) -> None:
        rows = self._rows + np.flatnonzero(scores["target"])
        self._rows += len(scores)
        scores = scores[scores["target"] != 0]
        known = scores[scores["target"] >= self._first_item]
        if not np.isfinite(known["loss"]).all():
            raise JobError("the model's scores are NaN or infinite. Lower --learning-rate.")
        self._samples, self._known = self._samples + len(scores), self._known + len(known)
        self._loss += float(known["loss"].sum())
        lists = self._counted().recommend(known["history"], DEPTH) if self._counted else {}
        for name, items in {"model": known["items"][:, :DEPTH], **lists}.items():
            self._hits[name] += (items == known["target"][:, None]).sum(0)
        if self._writer is not None:
            self._writer.add(rows, scores)

    def finish(self) -> Figures:
        if self._writer is not None:
            self._writer.close()
        return {
            "day": self._day,
            "samples": self._samples,
            "skipped": self._rows - self._samples,
            "loss": self._loss / self._known if self._known else None,
            **self._metrics("model"),
            "baselines": {name: self._metrics(name) for name in BASELINES if self._counted},
        }

    def _metrics(self, name: str) -> Figures:
        sums = (float(self._hits[name][:k] @ gain[:k]) for gain in _GAINS.values() for k in CUTOFFS)
        means = (total / self._samples if self._samples else None for total in sums)
        return dict(zip(METRICS, means, strict=True))


def result_lines(split: str, figures: Figures) -> list[str]:
    title, skipped = f"Day {figures['day']}, {split} set", figures["skipped"]
    short = f", and {skipped:,} of under two items left out" if skipped else ""
    if not figures["samples"]:
        return [f"{title}: no sessions to score{short}."]
    loss = "" if figures["loss"] is None else f", loss {figures['loss']:.4f}"
    rows = {"model": figures} | {BASELINES[name]: f for name, f in figures["baselines"].items()}
    width = max(map(len, rows))
    return [
        f"{title}: {figures['samples']:,} sessions{loss}{short}",
        "  ".join([" " * (2 + width), *METRICS]),
        *(
            "  ".join([f"  {name:<{width}}", *(f"{own[m]:>{len(m)}.4f}" for m in METRICS)])
            for name, own in rows.items()
        ),
    ]
