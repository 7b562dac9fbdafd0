"""A run's session model, to export."""

import dataclasses
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from hpcrec.arrays import Array
from hpcrec.checkpoints.manager import Checkpoint
from hpcrec.data.clicks.parquet import open_parquet, reading
from hpcrec.data.sessions.columns import SessionColumns
from hpcrec.data.sessions.folders import MANIFEST
from hpcrec.data.sessions.item_features import ItemFeatures
from hpcrec.data.sessions.manifest import BY_DAY, FIRST_SEEN, SessionManifest, read_session_manifest
from hpcrec.inference.description import VOCABULARY, Description, index_path
from hpcrec.inference.export.weights import (
    Weights,
    dense_weights,
    whole_tables,
)
from hpcrec.models.registry import stored_settings
from hpcrec.models.sessions.config import SessionConfig
from hpcrec.models.sessions.model import Shape
from hpcrec.options import from_json
from hpcrec.storage.tensor_files import Streamed, write_tensors
from hpcrec.tasks.next_item.task import engine_tables
from hpcrec.training.config import TrainConfig
from hpcrec.training.state.kept_data import ExportData
from hpcrec.training.warm_start.origin import FirstRows


def of_run(
    checkpoint: Checkpoint, config: TrainConfig, data: ExportData, every_row: bool
) -> Weights:
    """Every row is always exported."""
    identity, columns = checkpoint.manifest.identity, from_json(SessionColumns, data.features)
    settings, sizes = from_json(SessionConfig, identity), identity["table_sizes"]
    first_item = data.features["first_item"]
    shape = Shape((*sizes,), len(columns.numeric), identity["embedding_dim"], first_item)
    dense = dense_weights(checkpoint)
    items = dense.pop("items", None)  # Full softmax keeps them among the dense weights.

    def tables(scratch: Path) -> Iterator[Iterable[Array]]:
        seed = FirstRows.of(identity).seed
        cached = whole_tables(checkpoint, engine_tables(shape, settings), seed, scratch)
        for table, pieces in enumerate(cached):
            yield pieces if table or items is None else [items]

    shapes = zip(columns.categorical, sizes, strict=True)
    description = Description(
        "next-item",
        vars(settings)
        | stored_settings(identity, "next-item")
        | {"exclude_seen": identity.get("exclude_seen", False)},
        dataclasses.asdict(columns) | dataclasses.asdict(shape),
        {"manifest": f"{VOCABULARY}/{MANIFEST}"} if data.manifest else None,
        {name: [size, shape.embedding_dim] for name, size in shapes},
        {},
    )
    weights = Weights(description, dense, tables, held_out=lambda: (data.split, data.samples()))
    if data.manifest is None or not (
        manifest := read_session_manifest(folder := data.manifest.parent)
    ):
        return weights
    vocabularies = {
        f"table_{table}": (manifest.vocabulary_path(folder, table), feature.size)
        for table, feature in enumerate(manifest.categorical)
    }
    write_more = partial(_write_features, manifest, folder)
    return dataclasses.replace(weights, vocabularies=vocabularies, write_more=write_more)


def _write_features(manifest: SessionManifest, dataset: Path, model: Path) -> None:
    manifest.write(model / VOCABULARY)
    if features := ItemFeatures.stored(dataset, manifest.reading):
        features.write(model)
    if manifest.split != BY_DAY:
        return
    with reading(path := manifest.vocabulary_path(dataset)), open_parquet(path) as file:
        batches = file.iter_batches(columns=[FIRST_SEEN], use_threads=False)
        times = (batch[0].cast("int64").fill_null(0).to_numpy() for batch in batches)
        tensor = Streamed(np.int64, (manifest.categorical[0].size,), times)
        write_tensors(index_path(model, FIRST_SEEN), {FIRST_SEEN: tensor})
