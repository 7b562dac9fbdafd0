"""What training on clicks asks of the ranks' memory."""

import math

import numpy as np

from hpcrec.batch import sample_dtype
from hpcrec.data.clicks.dataset import Dataset
from hpcrec.data.loader.order import WINDOW_ROWS
from hpcrec.models.factory import ModelFactory
from hpcrec.schema import Schema
from hpcrec.tasks.click.feature_tables import FeatureTables
from hpcrec.tasks.click.task import features_of
from hpcrec.training.config import TrainConfig
from hpcrec.training.memory.footprint import Demand, place_tables


def most_samples(dataset: Dataset) -> int:
    """No batch is larger than the largest split, whatever a recipe asks for."""
    return max(int(source.group_rows.sum()) for source in dataset.splits.values())


def click_demand(
    config: TrainConfig,
    dataset: Dataset,
    features: FeatureTables,
    ranks: int,
    samples: int | None = None,
) -> Demand:
    """An epoch's `samples` are over all ranks."""
    schema, samples = dataset.schema, most_samples(dataset) if samples is None else samples
    weights, activations = _dense_floats(config, schema, features, ranks, samples)
    ids = np.array([table.ids_per_sample for table in features.tables])
    window = min(samples, WINDOW_ROWS) / ranks if config.reader.shuffle_batches else 0
    return Demand(
        place_tables(config, features.tables, ranks),
        weights,
        activations,
        step_keys=math.ceil(min(config.step_batch(ranks), samples) / ranks * ids.sum()),
        reading=3 * window * sample_dtype(schema).itemsize,
        ids=ids * sum(int(source.group_rows.sum()) for source in dataset.splits.values()),
    )


def _dense_floats(
    config: TrainConfig, schema: Schema, features: FeatureTables, ranks: int, samples: float
) -> tuple[int, int]:
    """In all weights, and in a rank's activations and their gradients."""
    dimension, count = features.dimension, features.features
    weights, activations = config.model.floats(
        len(schema.dense), len(schema.features)
    ) or ModelFactory(config.model).floats(features_of(schema, dimension))
    weights += dimension * sum(t.width for t in features.tables[:count] if t.width < dimension)
    batch, step = (
        math.ceil(min(size, samples) / ranks)
        for size in (config.reader.global_batch(ranks), config.step_batch(ranks))
    )
    # The model counts one row for each feature of a batch. A step expands one for each key.
    keys = int(sum(table.ids_per_sample for table in features.tables))
    return weights, batch * activations + 3 * dimension * (step * keys - batch * count)
