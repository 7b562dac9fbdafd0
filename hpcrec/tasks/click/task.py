"""Click prediction behind the loop's interface."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from hpcrec.arrays import Array
from hpcrec.batch import join_samples
from hpcrec.comm.merging import InRowOrder, merged
from hpcrec.comm.world import World
from hpcrec.errors import JobError
from hpcrec.metrics import ClickMetrics
from hpcrec.models.factory import ModelFactory
from hpcrec.models.inputs import Features, Inputs
from hpcrec.models.layers.loss import click_loss
from hpcrec.runtime.device import Device
from hpcrec.schema import Schema
from hpcrec.tasks.click.details import ClickDetails
from hpcrec.tasks.click.feature_tables import FeatureTables
from hpcrec.tasks.click.feature_vectors import FeatureVectors
from hpcrec.training.replica import Replica
from hpcrec.training.task import Metrics, Scores

_FLUSH_ROWS, _FLUSH_BATCHES = 1 << 19, 1 << 13
_SCORE = np.dtype([("logit", np.float32), ("click", np.bool_)])
_PREDICTIONS = pa.schema({"label": pa.int32(), "probability": pa.float64()})


def features_of(schema: Schema, embedding_dim: int) -> Features:
    return Features(dense=len(schema.dense), names=schema.categorical, embedding_dim=embedding_dim)


def click_model(
    factory: ModelFactory, schema: Schema, tables: FeatureTables, target: torch.device
) -> tuple[torch.nn.Module, FeatureVectors]:
    """The second makes its inputs. It is a part of the first, so that it is trained and saved."""
    model = factory.build(features_of(schema, tables.dimension), target)
    model.features = vectors = FeatureVectors(tables).to(target)
    return model, vectors


class ClickTask:
    def __init__(
        self,
        factory: ModelFactory,
        schema: Schema,
        tables: FeatureTables,
        seed: int,
        world: World,
        device: Device,
    ) -> None:
        """Collective."""
        self.model, self._features = click_model(factory, schema, tables, device.target)
        self.replica = Replica(self.model, seed, world, device)
        self.tables, self.width = tables, tables.dimension
        self._factory, self._device = factory, device

    def describe(self) -> str:
        weights = sum(parameter.numel() for parameter in self.model.parameters())
        return f"{self._factory.describe()}, {weights:,} dense weights"

    def begin_step(self, step: int) -> None:
        self.replica.begin_step(step)

    def keys(self, samples: Array) -> Array:
        return self.tables.keys(samples["ids"])

    def loss(self, samples: Array, embedded: torch.Tensor) -> torch.Tensor:
        return click_loss(self._logits(samples, embedded), self._device.put(samples["label"]))

    def score(self, samples: Array, embedded: torch.Tensor) -> Scores:
        self.replica.begin_scoring()
        download = self._device.download(self._logits(samples, embedded))

        def read() -> Array:
            scores = np.empty(len(samples), _SCORE)
            scores["logit"] = self._device.collect(download).numpy()
            scores["click"] = samples["label"] > 0
            return scores

        return read

    def _logits(self, samples: Array, embedded: torch.Tensor) -> torch.Tensor:
        dense = self._device.put(samples["dense"])
        by_feature = self._features(samples["ids"], embedded, self._device)
        logits: torch.Tensor = self.model(Inputs(dense=dense, embeddings=by_feature))
        return logits


class ClickEvaluation:
    def __init__(
        self, predictions: Path | None, details: ClickDetails | None, world: World
    ) -> None:
        """Collective. Only rank 0's `predictions` count, and only its `details` end up whole."""
        self._metrics, self._details, self._world = ClickMetrics(), details, world
        self._writer = pq.ParquetWriter(predictions, _PREDICTIONS) if predictions else None
        saves = world.from_root(lambda: predictions is not None)
        self._saved = InRowOrder(self._write, world) if saves else None
        self._labels = InRowOrder(details.add_to_fingerprint, world) if details else None
        self._waiting: list[Array] = []
        self._waiting_rows = 0  # On all ranks, so that they all pause to count at the same batch.

    def add(self, scores: Array, global_size: int) -> None:
        if not np.isfinite(scores["logit"]).all():
            raise JobError("the model's scores are NaN or infinite. Lower --learning-rate.")
        if self._saved:
            self._saved.add(scores, global_size)
        if self._labels:
            self._labels.add(scores["click"].copy(), global_size)
        self._waiting.append(scores)
        self._waiting_rows += global_size
        full = self._waiting_rows >= _FLUSH_ROWS * self._world.size
        if full or len(self._waiting) >= _FLUSH_BATCHES:
            self._flush()

    def finish(self) -> Metrics:
        self._flush()
        for ordered in filter(None, (self._saved, self._labels)):
            ordered.flush()
        if self._writer is not None:
            self._writer.close()
        if self._details:
            self._details.sums = merged(self._details.sums, np.add, self._world)
        return self._world.from_root(merged(self._metrics, ClickMetrics.merge, self._world).compute)

    def _flush(self) -> None:
        scores = join_samples(self._waiting, _SCORE)
        self._waiting, self._waiting_rows = [], 0
        if len(scores):
            logits, clicks = scores["logit"].copy(), scores["click"].copy()
            self._metrics.add(logits, clicks)
            if self._details:
                self._details.add(logits, clicks)

    def _write(self, scores: Array) -> None:
        assert self._writer is not None
        # In float64, where logits that differ stay different.
        probabilities = np.exp(-np.logaddexp(0, -scores["logit"].astype(np.float64)))
        self._writer.write_table(
            pa.table([scores["click"].astype(np.int32), probabilities], _PREDICTIONS.names)
        )
