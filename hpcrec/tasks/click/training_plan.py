"""Click data: every epoch takes the same training rows, and ends with a validation."""

import dataclasses
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hpcrec.arrays import Array
from hpcrec.comm.transport import RowTransport
from hpcrec.comm.world import World
from hpcrec.data.clicks.dataset import Dataset, open_dataset
from hpcrec.data.loader.reader import Reader
from hpcrec.data.unseen import ChangedSource, KnownIds
from hpcrec.embedding.keys import deduplicate
from hpcrec.errors import InputError
from hpcrec.models.config import DropoutConfig
from hpcrec.models.factory import ModelFactory
from hpcrec.runtime.device import Device
from hpcrec.tasks.click.demand import click_demand
from hpcrec.tasks.click.details import ClickDetails
from hpcrec.tasks.click.evaluation import ClickEvaluation
from hpcrec.tasks.click.export_data import of_dataset
from hpcrec.tasks.click.feature_tables import FeatureTables
from hpcrec.tasks.click.figures import choose_watch, result_lines
from hpcrec.tasks.click.predictions import PredictionsFile
from hpcrec.tasks.click.task import ClickTask
from hpcrec.training.config import TrainConfig
from hpcrec.training.logs import overview
from hpcrec.training.memory.guard import check_fit
from hpcrec.training.memory.sizing import Sizing, size_here
from hpcrec.training.setup.tables import open_tables
from hpcrec.training.state.fingerprint import RunFingerprint, for_scoring, of_training
from hpcrec.training.state.kept_data import ExportData
from hpcrec.training.stopping import Validation
from hpcrec.training.task import Evaluation, Metrics, Task
from hpcrec.training.training_plan import TITLES, Opened, Start, reader_config
from hpcrec.training.warm_start.origin import FIRST_ROWS, FirstRows

logger = logging.getLogger(__name__)


class ClickTrainingPlan:
    """The `TrainingPlan` for click data."""

    dense_table: int | None
    sizing: Sizing

    def __init__(self, config: TrainConfig, world: World, earlier: RunFingerprint) -> None:
        """Collective."""
        self._world, self._details = world, ClickDetails()
        self._factory = ModelFactory(config.model)
        self._dataset = _open_dataset(config, earlier, world)
        self._config = config
        training = reader_config(config, config.step_batch(world.size), world)
        scoring = reader_config(config, config.reader.global_batch(world.size), world)
        self._scoring, self._logit_offset = scoring, config.dataset.logit_offset
        self.vocabularies = self._dataset.vocabularies
        self._readers = {
            split: Reader(
                source, split, training if split == "train" else scoring, config.run.seed, world
            )
            for split, source in self._dataset.splits.items()
        }
        self.schema = schema = self._dataset.schema
        self._first = first = FirstRows.inherited(earlier, config.run.seed, schema.table_sizes)
        self._features = FeatureTables(
            schema, config.model.row_width, config.tables, first.table_sizes
        )
        self.tables, self.dense_table = self._features.tables, None
        self.feature_sizes = dict(zip(schema.categorical, schema.table_sizes, strict=True))
        self.run, self.watch = config.run, choose_watch(config.run.watch, schema)
        self._label_weights = _label_weights(config.run.label_weights, schema.labels)
        self.total_steps = config.run.most_steps(self._readers["train"].steps)
        self.table_rows = self._features.rows

    def identity(self) -> RunFingerprint:
        dataset, watch = self._dataset, self.watch
        watched = ":".join(filter(None, (watch.metric, watch.label)))
        unusual = {
            **self._outputs_and_histories(),
            "label_weights": self._label_weights and list(self._label_weights),
            "watch": watched if self._config.is_steered and watched != "auroc" else None,
            "unseen_rate": (self.vocabularies and self._config.dataset.unseen_rate) or None,
            "logit_offset": self._config.dataset.logit_offset or None,
        }
        return {
            "task": self._config.task,
            **self._factory.settings(),
            **self._config.tables.identity(),
            **of_training(self._config, self._world.size),
            "table_sizes": list(dataset.schema.table_sizes),
            "training_rows": int(dataset.splits["train"].group_rows.sum()),
            **dataset.digests(),
            **{name: value for name, value in unusual.items() if value is not None},
        }

    def for_scoring(self, whole: RunFingerprint) -> RunFingerprint:
        model = self._factory.for_scoring() | self._outputs_and_histories()
        return model | self._config.tables.identity() | for_scoring(whole)

    def _outputs_and_histories(self) -> RunFingerprint:
        schema = self.schema
        histories = [
            f"{schema.history_length} of {schema.categorical[t]}" for t in schema.histories
        ]
        labels = list(schema.labels) if schema.logits_shape else None
        return {"labels": labels, "histories": histories or None}

    def export_data(self) -> ExportData:
        return of_dataset(self._dataset, self._config.dataset)

    def check_trainable(self) -> None:
        config, splits = self._config, self._dataset.splits
        if not splits["train"].group_rows.sum() and config.reader.limit_train_batches != 0:
            raise InputError(f"{config.dataset.location} has no training rows. Check its files.")
        if config.is_steered and not self._readers["validation"].rows:
            needy = "--early-stopping-patience" if config.run.keeps_best else "--lr-plateau-factor"
            raise InputError(
                f"{needy} needs validation rows, and there are none. Check "
                "--limit-val-batches, or prepare the dataset with a --split that has some."
            )
        normalizes = isinstance(config.model, DropoutConfig) and config.model.batch_norm
        if normalizes and config.reader.global_batch(self._world.size) == 1:
            logger.warning(
                "--batch-norm turns a batch of one sample into zeros, so the model will learn "
                "nothing from its features. Raise --global-batch-size, or leave --batch-norm out."
            )
        labels, weights = self.schema.labels, self._label_weights
        watched = self.watch.label or labels[0]
        if config.is_steered and weights and not weights[labels.index(watched)]:
            trained = labels[weights.index(max(weights))]
            raise InputError(
                f"--label-weights leaves {watched} untrained, and the run would follow its "
                f"figures. Watch another label, as in --watch {self.watch.metric}:{trained}."
            )

    @contextmanager
    def open_task(self, start: Start, transport: RowTransport, device: Device) -> Iterator[Opened]:
        schema, world = self._dataset.schema, self._world
        demand = click_demand(self._config, self._dataset, self._features, world.size)
        self.sizing = size_here(self._config, demand, device, world)
        config, frequent = self.sizing.config, self.sizing.counting(self._most_frequent)
        check_fit(config, demand, not device.is_host, world)
        seed, weights = config.run.seed, self._label_weights
        task = ClickTask(self._factory, schema, self._features, seed, world, device, weights)
        tables = partial(open_tables, config, self.tables, self._first.seed, frequent)
        with tables(start, transport, world, device) as (engine, chosen):
            yield task, engine, chosen

    def reader(self, split: str, epoch: int) -> Reader:
        return self._readers[split]

    def rows_decoded(self) -> int:
        return self._readers["train"].rows_decoded

    def rate_factor(self, step: int) -> float:
        return self._config.schedule.factor(step, self.total_steps)

    def validates_after(self, epoch: int) -> bool:
        return True

    def evaluation(self, split: str, epoch: int, predictions: Path | None) -> Evaluation:
        self._details = ClickDetails()
        details, rows = self._details if split == "test" else None, self._readers[split].rows
        kept = self._dataset.kept(split)
        file = PredictionsFile(predictions, self.schema, kept) if predictions else None
        return ClickEvaluation(self.schema, rows, file, details, self._world, self._logit_offset)

    @contextmanager
    def scoring_as(self, earlier: RunFingerprint, known: KnownIds, task: Task) -> Iterator[None]:
        own = self._readers, self._logit_offset
        self._readers, self._logit_offset = {**self._readers}, earlier.get("logit_offset") or 0.0
        tables = self.schema.id_tables
        for split in TITLES if self.vocabularies else ():  # Encoded data has no row for the unseen.
            source = ChangedSource(self._dataset.splits[split], partial(known.hide, tables=tables))
            self._readers[split] = Reader(source, split, self._scoring, 0, self._world)
        try:
            yield
        finally:
            self._readers, self._logit_offset = own

    def predicted_splits(self, epoch: int) -> list[str]:
        return ["test"]

    def opening_lines(self, task: Task) -> list[str]:
        dataset = self._config.dataset
        name = f" ({dataset.dataset_name})" if dataset.dataset_name else ""
        rows = ", ".join(f"{reader.rows:,} {split}" for split, reader in self._readers.items())
        return [
            f"Data: {dataset.location or 'random (no --dataset-dir)'}{name}: {rows} rows",
            f"Model: {task.describe()}",
            f"Tables: {self._features.describe()}, "
            + overview.held(self.sizing.config, self.tables),
            *self.sizing.lines,
            *overview.update_lines(self._config, self.total_steps, self._world.size),
        ]

    def warnings(self) -> list[str]:
        return [
            *overview.idle_warnings(self._config),
            *overview.schedule_warnings(self._config.schedule, self.total_steps),
        ]

    def result_lines(self, split: str, figures: Metrics) -> list[str]:
        return result_lines(TITLES[split], figures)

    def results(self, history: list[Validation]) -> dict[str, Any]:
        return {}

    def result_files(self, summary: dict[str, Any]) -> dict[str, Any]:
        return {}

    def test_details(self) -> dict[str, Any]:
        return self._details.for_summary()

    def _most_frequent(self, limit: int) -> tuple[Array, Array]:
        tables, ids, counts = self._dataset.most_frequent(limit)
        keys, sources = self._features.keys_of_features(tables, ids)
        if self._features.split:  # Several ids then share a key.
            keys, inverse = deduplicate(keys)
            counts = np.bincount(inverse, counts[sources], len(keys)).astype(np.int64)
        return keys, counts


def _open_dataset(config: TrainConfig, earlier: RunFingerprint, world: World) -> Dataset:
    """Encoded data shows only the ids that it uses, and inherited tables may have more."""
    given, seed = config.dataset, config.run.seed
    dataset = open_dataset(given, config.reader, seed, world)
    sizes, least = dataset.schema.table_sizes, earlier.get("table_sizes", ())
    if FIRST_ROWS not in earlier or len(least) != len(sizes) or given.table_sizes(len(sizes)):
        return dataset
    if (grown := tuple(map(max, sizes, least))) == sizes or dataset.digests()["encoding"]:
        return dataset
    given = dataclasses.replace(given, num_embeddings_per_feature=grown)
    return open_dataset(given, config.reader, seed, world)


def _label_weights(
    given: tuple[float, ...] | None, labels: tuple[str, ...]
) -> tuple[float, ...] | None:
    """None if all are 1."""
    if given is not None and (len(given) != len(labels) or not any(given)):
        raise InputError(
            f"--label-weights takes a number for each label, in the order {', '.join(labels)}, and "
            "at least one above 0."
        )
    return given if given and set(given) != {1} else None
