"""Days of sessions: some epochs on one day, an evaluation on the next, and so on.

A dataset that is split within each user's history trains like a single day.
"""

import dataclasses
from bisect import bisect_left
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from hpcrec.arrays import Array
from hpcrec.batch import Batch
from hpcrec.comm.transport import RowTransport
from hpcrec.comm.world import World
from hpcrec.data.loader.reader import Reader
from hpcrec.data.loader.source import Source
from hpcrec.data.sessions.config import WATCHED_CUTOFF
from hpcrec.data.sessions.days import open_days
from hpcrec.data.unseen import Change, ChangedSource, HidingSingles, KnownIds, is_among
from hpcrec.data.vocabulary_history import retired_ids
from hpcrec.embedding.keys import pack_keys
from hpcrec.errors import InputError
from hpcrec.models.factory import ModelFactory
from hpcrec.models.sessions.successors import RULES, count_successors
from hpcrec.runtime.device import Device
from hpcrec.tasks.next_item.demand import check_item_table, session_demand
from hpcrec.tasks.next_item.evaluation import Evaluations, result_lines, trained_on
from hpcrec.tasks.next_item.export_data import of_days
from hpcrec.tasks.next_item.ranking_metrics import SHOWN
from hpcrec.tasks.next_item.seen import SeenReader
from hpcrec.tasks.next_item.task import NextItemTask, engine_tables, mark_for_training, shape_of
from hpcrec.training.config import TrainConfig
from hpcrec.training.logs import overview
from hpcrec.training.memory.sizing import Sizing, size_here
from hpcrec.training.setup.tables import open_tables
from hpcrec.training.state.fingerprint import RunFingerprint, for_scoring, of_training
from hpcrec.training.state.kept_data import ExportData
from hpcrec.training.stopping import Validation, Watch, figures_of
from hpcrec.training.task import Evaluation, Metrics, Task
from hpcrec.training.training_plan import TITLES, Opened, Start, reader_config
from hpcrec.training.warm_start.origin import FirstRows

_WATCHED = f"ndcg@{WATCHED_CUTOFF}"
_IN_EVAL_METRICS = ("recall@", "ndcg@", "avg_precision@")
_TRAINING_ONLY = (
    "mask_probability", "item_dropout", "negatives", "negative_pool", "negative_skew", "log_q",
)  # fmt: skip


class _TrainingReader(Reader):
    mark: Callable[[Array, int, int], None]  # Takes samples, their epoch and their step in it.

    def batches(self, epoch: int = 0, skipped_steps: int = 0) -> Generator[Batch, None, None]:
        with closing(super().batches(epoch, skipped_steps)) as batches:
            for step, batch in enumerate(batches, skipped_steps + 1):
                self.mark(batch.samples, epoch, step)
                yield batch


class SessionTrainingPlan:
    """The `TrainingPlan` for sessions."""

    sizing: Sizing
    _known: KnownIds | None  # While scoring as an earlier run.

    def __init__(self, config: TrainConfig, world: World, earlier: RunFingerprint) -> None:
        """Collective."""
        folder, self._encoder = config.dataset.location, ModelFactory(config.model)
        assert isinstance(folder, Path)
        self._config, self._world, self._epochs = config, world, config.run.epochs or 1
        span, least_sizes = config.sessions.max_session_length, earlier.get("table_sizes", ())
        self._days = days = open_days(
            folder, config.dataset, config.days, span, world, least_sizes, earlier.get("days", ())
        )
        self._shape, sizes = shape_of(days, config.model.embedding_dim), days.records.table_sizes
        self.tables = engine_tables(self._shape, config.sessions)
        self.dense_table = 0 if config.sessions.softmax == "full" else None
        self._first = FirstRows.inherited(earlier, config.run.seed, sizes)
        self.feature_sizes = dict(zip(days.records.columns.categorical, sizes, strict=True))
        self._evaluations = Evaluations(days, config.days, world.meter)
        self._reading = reading = reader_config(config, config.step_batch(world.size), world)
        self.vocabularies, self._known = days.vocabularies, None
        self._id_tables = list(range(len(sizes))) * days.records.span
        self._unseen_rate = (config.dataset.unseen_rate or 0.0) if days.vocabularies else 0.0
        sources: list[Source] = [stage.splits["train"] for stage in days.stages]
        if rate := self._unseen_rate:
            # Of the items only the first, since the others are also what is to be predicted.
            tables = [t if t or not i else None for i, t in enumerate(self._id_tables)]
            hide = HidingSingles(days.vocabularies, tables, rate, config.run.seed)
            sources = [self._hiding(source, hide) for source in sources]
        self._training = [
            _TrainingReader(source, "train", reading, config.run.seed, world) for source in sources
        ]
        for reader in self._training:
            reader.mark = self._mark
        # The steps before each day, and after the last.
        self._borders = [0, *accumulate(self._epochs * reader.steps for reader in self._training)]
        self.run = dataclasses.replace(config.run, epochs=self._epochs * len(days.stages))
        # Each day is scored on other sessions, so only the last day's validations compare.
        last_day = self._epochs * (len(days.stages) - 1) + 1
        watched = _watched(config.run.watch, config.days.all_cutoffs)
        self.watch = Watch(watched, watched.upper(), first_epoch=last_day)
        self.total_steps = min(self._borders[-1], config.run.max_steps or self._borders[-1])
        self.table_rows = sum(table.rows for table in self.tables)

    def identity(self) -> RunFingerprint:
        training = of_training(self._config, self._world.size)
        training.pop("max_steps", None)  # It does not shorten a day's schedule.
        is_unusual = self._config.is_steered and self.watch.metric != _WATCHED
        return {
            "task": self._config.task,
            **self._model_identity(),
            **self._encoder.settings(),
            **{name: getattr(self._config.sessions, name) for name in _TRAINING_ONLY},
            **training,
            **({"watch": self.watch.metric} if is_unusual else {}),
            "epochs": self._epochs,
            "exclude_seen": self._config.days.exclude_seen,
            "days": [stage.day for stage in self._days.stages if stage.day is not None],
            "table_sizes": list(self._shape.table_sizes),
            "training_rows": sum(stage.splits["train"].rows for stage in self._days.stages),
            **self._days.digests(),
            **({"unseen_rate": self._unseen_rate} if self._unseen_rate else {}),
        }

    def for_scoring(self, whole: RunFingerprint) -> RunFingerprint:
        return self._model_identity() | for_scoring(whole)

    def export_data(self) -> ExportData:
        return of_days(self._days, Path(str(self._config.dataset.location)))

    def check_trainable(self) -> None:
        if not any(stage.splits["train"].rows for stage in self._days.stages):
            raise InputError(
                f"{self._config.dataset.location} has no training sessions on these days. "
                "Check its files, and --days."
            )
        if self._shape.table_sizes[0] <= self._shape.first_item:
            raise InputError(
                f"every item in {self._config.dataset.location} counts as rare, so there is none "
                "to recommend. Prepare it again with a lower --freq-threshold or a higher "
                "--max-size."
            )
        if self._config.is_steered and not self.reader("validation", self.watch.first_epoch).rows:
            needy = "--early-stopping-patience" if self.run.keeps_best else "--lr-plateau-factor"
            raise InputError(
                f"{needy} needs validation sessions after the last day, and "
                "there are none. Check --days and --limit-val-batches."
            )

    @contextmanager
    def open_task(self, start: Start, transport: RowTransport, device: Device) -> Iterator[Opened]:
        config, shape, world = self._config, self._shape, self._world
        check_item_table(shape, config.sessions, world)
        demand = session_demand(config, shape, self.tables, world.size)
        self.sizing = size_here(config, demand, device, world)
        config, frequent = self.sizing.config, self.sizing.counting(self._most_frequent)
        tables = partial(open_tables, config, self.tables, self._first.seed, frequent)
        with tables(start, transport, world, device) as (engine, chosen):
            model = shape, config.sessions, self._encoder, config.days
            task = NextItemTask(*model, config.run.seed, engine, world, device)
            if len(retired := world.from_root(self._retired_items)):
                task.is_left_out = partial(is_among, rising=retired)
            if config.sessions.successor_boost and self._days.stages[0].day is None:
                task.set_successors(self._count_successors(0))
            elif config.sessions.successor_boost:
                task.new_successors = self._successors_from
            yield task, engine, chosen

    def reader(self, split: str, epoch: int) -> Reader:
        if split == "train":
            return self._training[self._stage(epoch)]
        config, ranks = self._config, self._world.size
        batch = config.days.per_device_eval_batch_size * ranks
        if config.reader.batch_limit(split) is not None:  # The same sessions on any rank count.
            batch = config.reader.global_batch(ranks)
        stored = self._days.stages[self._stage(epoch)].splits[split]
        source: Source = stored
        if self._known is not None and self.vocabularies:
            source = self._hiding(source, partial(self._known.hide, tables=self._id_tables))
        reading = dataclasses.replace(self._reading, global_batch_size=batch)
        if config.days.exclude_seen:
            return SeenReader(source, stored, split, reading, self._world)
        return Reader(source, split, reading, 0, self._world)

    def rows_decoded(self) -> int:
        return sum(reader.rows_decoded for reader in self._training)

    def rate_factor(self, step: int) -> float:
        """The schedule starts again each day."""
        day = max(1, bisect_left(self._borders, step))
        first, last = self._borders[day - 1 : day + 1]
        return self._config.schedule.factor(step - first, last - first)

    def validates_after(self, epoch: int) -> bool:
        is_watched = self._config.is_steered and epoch >= self.watch.first_epoch
        return is_watched or epoch % self._epochs == 0

    def evaluation(self, split: str, epoch: int, predictions: Path | None) -> Evaluation:
        return self._evaluations.start(self._stage(epoch), split, predictions, self._world)

    @contextmanager
    def scoring_as(self, earlier: RunFingerprint, known: KnownIds, task: Task) -> Iterator[None]:
        """Without the baselines, which count the days in order and know the new items."""
        assert isinstance(task, NextItemTask)
        own = self._evaluations, task.is_left_out
        config = dataclasses.replace(self._config.days, no_baselines=True)
        self._evaluations, self._known = Evaluations(self._days, config, self._world.meter), known
        task.is_left_out = lambda ids: known.lacks(0, ids) | (own[1](ids) if own[1] else False)
        try:
            yield
        finally:
            (self._evaluations, task.is_left_out), self._known = own, None

    def predicted_splits(self, epoch: int) -> list[str]:
        return ["validation", "test"] if self.reader("test", epoch).rows else ["validation"]

    def opening_lines(self, task: Task) -> list[str]:
        config, stages, columns = self._config, self._days.stages, self._days.records.columns
        sizes = zip(columns.categorical, self._shape.table_sizes, strict=True)
        features = [f"{name} ({size:,} ids)" for name, size in sizes] + list(columns.numeric)
        unit = f"sessions from day {stages[0].day} to {stages[-1].day}, epochs a day"
        schedule = "The schedule starts again each day. Sessions are"
        if stages[0].day is None:
            span = config.sessions.max_session_length
            unit, schedule = f"windows of up to {span} events, epochs", "Users are"
        return [
            f"Data: {config.dataset.location}: {sum(r.rows for r in self._training):,} training "
            f"{unit}: {self._epochs}",
            f"Features: {', '.join(features)}",
            f"Model: {task.describe()}",
            f"Tables: {self.table_rows:,} rows of dimension {task.width}, "
            + overview.held(self.sizing.config, self.tables),
            *self.sizing.lines,
            *overview.update_lines(config, self._borders[1], self._world.size),
            f"{schedule} scored against all items{' but those seen' * config.days.exclude_seen}.",
        ]

    def warnings(self) -> list[str]:
        return self._days.doubts

    def result_lines(self, split: str, figures: Metrics) -> list[str]:
        return result_lines(TITLES[split], figures)

    def results(self, history: list[Validation]) -> dict[str, Any]:
        return {"days": {str(one["day"]): figures_of(one) for one in history if "day" in one}}

    def result_files(self, summary: dict[str, Any]) -> dict[str, Any]:
        """The figures as Transformers4Rec names them."""
        figures = summary["val"]
        names = (name for name in figures if name.startswith(_IN_EVAL_METRICS))
        named = {f"eval_/next-item/{name.replace('@', '_at_')}": figures[name] for name in names}
        return {"eval_metrics.txt": named | {"eval_/loss": figures["loss"]}}

    def test_details(self) -> dict[str, Any]:
        return {}

    def _hiding(self, source: Source, hide: Change) -> Source:
        def change(samples: Array, first_row: int) -> None:
            hide(samples, first_row)
            self._days.forget_ages(samples)

        return ChangedSource(source, change)

    def _count_successors(self, stage: int) -> dict[str, Array]:
        """Collective."""

        def histories() -> Iterator[tuple[Array, Array]]:
            for sessions in trained_on(self._days.stages[stage].splits["train"]):
                self._world.meter.beat()
                yield sessions.lengths, sessions.ids[:, 0].astype(np.int64)

        shape, rule = self._shape, RULES[self._config.sessions.successor_rule]
        count = partial(count_successors, histories(), shape.first_item, shape.table_sizes[0], rule)
        return self._world.from_root(count)

    def _successors_from(self, step: int) -> dict[str, Array] | None:
        stage = bisect_left(self._borders, step) - 1
        return self._count_successors(stage) if step == self._borders[stage] + 1 else None

    def _retired_items(self) -> Array:
        return retired_ids(self.vocabularies[0]) if self.vocabularies else np.empty(0, np.int64)

    def _stage(self, epoch: int) -> int:
        return (epoch - 1) // self._epochs

    def _mark(self, samples: Array, epoch: int, step: int) -> None:
        stage, earlier_epochs = divmod(epoch - 1, self._epochs)
        step += self._borders[stage] + earlier_epochs * self._training[stage].steps
        config, first_item = self._config, self._shape.first_item
        mark_for_training(samples, step, config.sessions, first_item, config.run.seed, self._world)

    def _model_identity(self) -> RunFingerprint:
        settings, columns = vars(self._config.sessions), self._days.records.columns
        return {
            **self._encoder.for_scoring(),
            **{name: value for name, value in settings.items() if name not in _TRAINING_ONLY},
            "item_column": columns.categorical[0],
            "side_columns": columns.names[1:],
            "first_item": self._shape.first_item,
        }

    def _most_frequent(self, limit: int) -> tuple[Array, Array]:
        """Takes ids to be numbered by falling count, as `prepare` and NVTabular do."""
        share = limit // len(self.tables) if self._world.is_root else 0
        ids = [np.arange(min(table.rows, share)) for table in self.tables]
        tables, joined = np.repeat(np.arange(len(ids)), list(map(len, ids))), np.concatenate(ids)
        return pack_keys(tables, joined), share // (joined + 1)


def _watched(given: str | None, cutoffs: list[int]) -> str:
    choices = [f"{name}@{cutoff}" for name in SHOWN for cutoff in cutoffs]
    if (name := (given or _WATCHED).strip().lower()) not in choices:
        raise InputError(
            f"--watch cannot follow {given} on sessions. Give one of {', '.join(choices)}, or add "
            "its K to --cutoffs."
        )
    return name
