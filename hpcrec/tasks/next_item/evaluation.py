"""Ranking metrics of the model and of the counting baselines, from one pass's scores."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import repack_fields

from hpcrec.arrays import Array
from hpcrec.comm.merging import InRowOrder, merged
from hpcrec.comm.world import World
from hpcrec.data.sessions.columns import item_events
from hpcrec.data.sessions.config import DaysConfig
from hpcrec.data.sessions.days import Days
from hpcrec.data.sessions.source import SessionSource
from hpcrec.embedding.keys import owners_of
from hpcrec.errors import JobError
from hpcrec.models.sessions.baselines import BASELINES, Counting, baseline_names
from hpcrec.models.sessions.prompts import Sessions
from hpcrec.runtime.meter import Meter
from hpcrec.tasks.next_item.predictions import PredictionWriter
from hpcrec.tasks.next_item.ranking_metrics import SHOWN, ListCounter, ListSums
from hpcrec.tasks.next_item.records import unpack
from hpcrec.text_table import aligned
from hpcrec.training.task import Metrics

_MODEL = "model"
_Sums = tuple[Counter[str], float, dict[str, ListSums]]  # Counts, the loss, and by recommender.


class Evaluations:
    """A run's, by rising stage. The baselines count a day when they first need it.

    Rank 0 alone reads and counts the days. It deals out each item's most frequent successors, and
    a session's baselines are scored on the rank that has those of its last item.
    """

    def __init__(self, days: Days, config: DaysConfig, meter: Meter) -> None:
        self._days, self._config, self._meter = days, config, meter
        self._counting, self._stages_counted = Counting(days.first_item), 0
        self._baselines: dict[tuple[int, str], Metrics] = {}  # No epoch changes them.

    def start(
        self, stage: int, split: str, predictions: Path | None, world: World
    ) -> "_Evaluation":
        """Collective. Only rank 0's `predictions` count."""
        days, config, writer = self._days, self._config, None
        if predictions is not None:
            sessions = days.stages[stage].splits[split].session_ids()
            writer = PredictionWriter(predictions, config.top_k, sessions, days.vocabulary())
        baselines = self._baselines.setdefault((stage, split), {})
        is_needed = not (config.no_baselines or baselines)
        counted = cache(partial(self._dealt, stage, world)) if is_needed else None
        return _Evaluation(days, stage, config, counted, baselines, writer, world)

    def _dealt(self, last: int, world: World) -> Counting:
        if world.is_root:
            self._count_through(last)
        # Any number of an item's successors may have been seen.
        depth = sys.maxsize if self._config.exclude_seen else self._config.all_cutoffs[-1]
        successors, popular = self._counting.leading(depth)
        (own,) = world.send_to(owners_of(successors[:, 0].copy(), world.size), successors)
        return Counting(self._days.first_item, own, world.from_root(lambda: popular))

    def _count_through(self, last: int) -> None:
        for stage in self._days.stages[self._stages_counted : last + 1]:
            self._counting.start_day()
            for sessions in trained_on(stage.splits["train"]):
                self._counting.add(sessions)
                self._meter.beat()
            self._stages_counted += 1


def trained_on(source: SessionSource) -> Iterator[Sessions]:
    """Windows overlap, so their histories are counted whole."""
    if not source.is_windowed:
        return map(unpack, source.pieces())
    events = map(item_events, source.item_lists())
    return (Sessions(lengths, ids[:, None], np.empty((len(ids), 0))) for lengths, ids in events)


class _Evaluation:
    """A target that is unknown, or excluded as seen, is a miss for everyone and has no loss."""

    def __init__(
        self,
        days: Days,
        stage: int,
        config: DaysConfig,
        counted: Callable[[], Counting] | None,
        baselines: Metrics,
        writer: PredictionWriter | None,
        world: World,
    ) -> None:
        """If `counted` is given, it fills in the `baselines`."""
        self._day, self._first_item = days.stages[stage].next_day, days.first_item
        self._config, self._counted, self._baselines = config, counted, baselines
        self._writer, self._world, self._rows_written = writer, world, 0
        self._table_size, self._depth = days.records.table_sizes[0], config.all_cutoffs[-1]
        names = [_MODEL, *(baseline_names(config.exclude_seen) if counted else ())]
        self._lists = {name: ListCounter(self._depth, self._table_size) for name in names}
        self._counts, self._loss = Counter[str](), 0.0
        saves = world.from_root(lambda: writer is not None)
        self._saved = InRowOrder(self._write, world) if saves else None

    def add(self, scores: Array, global_size: int) -> None:
        scored, excludes = scores[scores["target"] != 0], self._config.exclude_seen
        histories, targets = scored["history"], scored["target"]
        known = targets >= self._first_item
        repeats = known & (histories == targets[:, None]).any(1) & excludes
        losses = scored["loss"][known & ~repeats]
        if not np.isfinite(losses).all():
            raise JobError("the model's scores are NaN or infinite. Lower --learning-rate.")
        self._counts.update(
            rows=len(scores), samples=len(scored), losses=len(losses), repeats=int(repeats.sum())
        )
        self._loss += float(losses.sum())
        self._lists[_MODEL].add(scored["items"], targets)
        if self._counted:
            owners = owners_of(histories[:, 0].copy(), self._world.size)
            histories, targets = self._world.send_to(owners, histories, targets)
            for name, items in self._counted().recommend(histories, self._depth, excludes).items():
                self._lists[name].add(items, targets)
        if self._saved:
            self._saved.add(repack_fields(scores[["target", "items", "scores"]]), global_size)

    def finish(self) -> Metrics:
        if self._saved:
            self._saved.flush()
        if self._writer is not None:
            self._writer.close()
        own = self._counts, self._loss, {name: one.sums() for name, one in self._lists.items()}
        figures = self._world.from_root(partial(self._figures, *merged(own, _merge, self._world)))
        self._baselines.update(figures["baselines"])
        return figures

    def _write(self, scores: Array) -> None:
        assert self._writer is not None
        scored = np.flatnonzero(scores["target"])
        self._writer.add(self._rows_written + scored, scores[scored])
        self._rows_written += len(scores)

    def _figures(self, counts: Counter[str], loss: float, lists: dict[str, ListSums]) -> Metrics:
        sizes = self._config.all_cutoffs, counts["samples"], self._table_size - self._first_item
        metrics = {name: sums.metrics(*sizes) for name, sums in lists.items()}
        return {
            **({} if self._day is None else {"day": self._day}),
            "samples": counts["samples"],
            "skipped": counts["rows"] - counts["samples"],
            **({"repeated_targets": counts["repeats"]} if self._config.exclude_seen else {}),
            "loss": loss / counts["losses"] if counts["losses"] else None,
            **metrics.pop(_MODEL),
            "baselines": self._baselines | metrics,
        }


def _merge(one: _Sums, other: _Sums) -> _Sums:
    lists = {name: sums.merge(other[2][name]) for name, sums in one[2].items()}
    return one[0] + other[0], one[1] + other[1], lists


def result_lines(split: str, figures: Metrics) -> list[str]:
    by_day, skipped = "day" in figures, figures["skipped"]
    title = f"Day {figures['day']}, {split} set" if by_day else f"{split.capitalize()} set"
    unit, reason = ("sessions", "of under two items") if by_day else ("users", "with no history")
    short = f", and {skipped:,} {reason} left out" if skipped else ""
    if not figures["samples"]:
        return [f"{title}: no {unit} to score{short}."]
    loss = "" if figures["loss"] is None else f", loss {figures['loss']:.4f}"
    rows = {_MODEL: figures} | {BASELINES[name]: f for name, f in figures["baselines"].items()}
    shown = [name for name in figures if name.partition("@")[0] in SHOWN]
    table = [(f"  {name}", *(f"{own[m]:.4f}" for m in shown)) for name, own in rows.items()]
    lines = [
        f"{title}: {figures['samples']:,} {unit}{loss}{short}",
        *aligned([("", *shown), *table]),
    ]
    if repeats := figures.get("repeated_targets"):
        lines.append(
            f"  {repeats:,} targets repeat an earlier item, and so are misses. If repeats should "
            "be recommended, train with --exclude-seen false."
        )
    return lines
