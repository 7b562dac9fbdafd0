"""Click prediction behind the loop's interface."""

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.comm.world import World
from hpcrec.embedding.keys import Keys
from hpcrec.models.dlrm.taped_step import can_be_taped
from hpcrec.models.factory import ModelFactory
from hpcrec.models.inputs import Features, HistoryFeature
from hpcrec.models.layers.fusion import tape_is_on
from hpcrec.models.layers.loss import click_loss
from hpcrec.runtime.device import Device
from hpcrec.schema import WEIGHT, Schema
from hpcrec.tasks.click.feature_tables import FeatureTables
from hpcrec.tasks.click.feature_vectors import FeatureVectors
from hpcrec.tasks.click.scores import score_dtype, scores_of
from hpcrec.tasks.click.taped import TapedClicks
from hpcrec.training.replica import Replica
from hpcrec.training.task import DirectStep, Scores


def features_of(schema: Schema, embedding_dim: int) -> Features:
    names, length = schema.names_in_log or schema.features, schema.history_length
    return Features(
        dense=len(schema.dense),
        names=names,
        embedding_dim=embedding_dim,
        labels=schema.labels,
        histories=tuple(
            HistoryFeature(name=names[place], feature=place, candidate=table, max_length=length)
            for place, table in enumerate(schema.histories, len(schema.categorical))
        ),
    )


def click_model(
    factory: ModelFactory, schema: Schema, tables: FeatureTables, target: torch.device
) -> tuple[torch.nn.Module, FeatureVectors]:
    """The second makes its inputs. It is a part of the first, so that it is trained and saved."""
    model = factory.build(features_of(schema, tables.dimension), target)
    model.features = vectors = FeatureVectors(tables).to(target)
    return model, vectors


class ClickTask:
    """A click model with its tables' keys and its loss."""

    def __init__(
        self,
        factory: ModelFactory,
        schema: Schema,
        tables: FeatureTables,
        seed: int,
        world: World,
        device: Device,
        label_weights: tuple[float, ...] | None = None,
    ) -> None:
        """Collective."""
        self.model, self._features = click_model(factory, schema, tables, device.target)
        self.replica = Replica(self.model, seed, world, device)
        self.tables, self.width = tables, tables.dimension
        self._factory, self._device = factory, device
        self._schema, self._score_dtype = schema, score_dtype(schema)
        self._label_weights = np.array(label_weights or 1, np.float32)
        self._is_weighted = bool(schema.logits_shape or schema.has_weights or label_weights)

    def describe(self) -> str:
        weights = sum(parameter.numel() for parameter in self.model.parameters())
        return f"{self._factory.describe()}, {weights:,} dense weights"

    def begin_step(self, step: int) -> None:
        self.replica.begin_step(step)

    def keys(self, samples: Array) -> Keys:
        return self.tables.keys_to_request(samples["ids"])

    def loss(self, samples: Array, embedded: torch.Tensor) -> torch.Tensor:
        logits, labels, put = self._logits(samples, embedded), samples["label"], self._device.put
        if not self._is_weighted:
            return click_loss(logits, put(labels))
        weights = ~np.isnan(labels) * self._label_weights
        if self._schema.has_weights:
            weights = (weights.T * samples[WEIGHT]).T
        return click_loss(logits, *put(np.stack([np.fmax(labels, 0), weights])))

    def direct_step(self) -> DirectStep | None:
        is_plain = not (self.tables.needs_pooling or self._features.projections)
        if tape_is_on() and is_plain and not self._is_weighted and can_be_taped(self.model):
            return TapedClicks(self.model, self._device)
        return None

    def score(self, samples: Array, embedded: torch.Tensor) -> Scores:
        self.replica.begin_scoring()
        download = self._device.download(self._logits(samples, embedded))

        def read() -> Array:
            return scores_of(samples, self._device.collect(download).numpy(), self._score_dtype)

        return read

    def _logits(self, samples: Array, embedded: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.model(self._features.inputs(samples, embedded, self._device))
        return logits
