"""Click prediction with a DLRM."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from hpcrec.arrays import Array
from hpcrec.device import Device
from hpcrec.embedding.config import TableConfig
from hpcrec.errors import JobError
from hpcrec.metrics import ClickMetrics
from hpcrec.models.config import DlrmConfig
from hpcrec.models.dlrm import Dlrm
from hpcrec.schema import Schema
from hpcrec.tasks.click_details import ClickDetails
from hpcrec.tasks.feature_tables import FeatureTables
from hpcrec.tasks.feature_vectors import FeatureVectors
from hpcrec.tasks.task import Figures

HEADLINES = {"auroc": "AUROC", "accuracy": "Accuracy"}  # The figures to print.
_FLUSH_ROWS = 1 << 19
_PREDICTIONS = pa.schema({"label": pa.int32(), "probability": pa.float64()})


class ClickTask:
    def __init__(
        self,
        schema: Schema,
        config: DlrmConfig,
        device: Device,
        tables: TableConfig | None = None,
        first_sizes: tuple[int, ...] = (),
    ) -> None:
        self.model: torch.nn.Module = Dlrm(len(schema.dense), len(schema.categorical), config)
        self.tables = FeatureTables(
            schema, config.embedding_dim, tables or TableConfig(), first_sizes
        )
        # A part of the model, so that its projections are trained and saved.
        self.model.features = self._features = FeatureVectors(self.tables)
        self.model.to(device.target)
        self.width = config.embedding_dim
        self._config = config
        self._device = device

    def describe(self) -> str:
        bottom, top = self._config.dense_arch_layer_sizes, self._config.over_arch_layer_sizes
        weights = sum(parameter.numel() for parameter in self.model.parameters())
        return (
            f"DLRM with {self._config.interaction_kind} interaction, "
            f"dense layers {','.join(map(str, bottom))}, "
            f"over layers {','.join(map(str, top))}, {weights:,} dense weights"
        )

    def keys(self, samples: Array) -> Array:
        return self.tables.keys(samples["ids"])

    def loss(self, samples: Array, embedded: torch.Tensor) -> torch.Tensor:
        logits = self._logits(samples, embedded).float()
        labels = self._device.put(samples["label"])
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum")

    def score(self, samples: Array, embedded: torch.Tensor) -> Array:
        logits = self._device.collect(self._device.download(self._logits(samples, embedded)))
        return np.stack([logits.numpy(), samples["label"]], axis=1)

    def _logits(self, samples: Array, embedded: torch.Tensor) -> torch.Tensor:
        dense = self._device.put(samples["dense"])
        by_feature = self._features(samples["ids"], embedded, self._device.put_index)
        logits: torch.Tensor = self.model(dense, by_feature)
        return logits


class ClickEvaluation:
    def __init__(self, predictions: Path | None, details: ClickDetails | None = None) -> None:
        self._metrics, self._details = ClickMetrics(), details
        self._writer = pq.ParquetWriter(predictions, _PREDICTIONS) if predictions else None
        self._waiting: list[Array] = []
        self._waiting_rows = 0

    def add(self, scores: Array) -> None:
        self._waiting.append(scores)
        self._waiting_rows += len(scores)
        if self._waiting_rows >= _FLUSH_ROWS:
            self._flush()

    def finish(self) -> Figures:
        if self._waiting_rows:
            self._flush()
        if self._writer is not None:
            self._writer.close()
        return self._metrics.compute()

    def _flush(self) -> None:
        logits, labels = np.concatenate(self._waiting).T.copy()
        self._waiting, self._waiting_rows = [], 0
        if not np.isfinite(logits).all():
            raise JobError("the model's scores are NaN or infinite. Lower --learning-rate.")
        self._metrics.add(logits, labels)
        if self._details:
            self._details.add(logits, labels)
        if self._writer is not None:
            # In float64, where logits that differ stay different.
            probabilities = np.exp(-np.logaddexp(0, -logits.astype(np.float64)))
            self._writer.write_table(
                pa.table([labels.astype(np.int32), probabilities], _PREDICTIONS.names)
            )
