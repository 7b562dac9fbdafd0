"""A click model to export: from a run, and from or to the state dict of TorchRec's DLRMs."""

import dataclasses
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hpcrec.checkpoints.manager import Checkpoint
from hpcrec.comm.world import World
from hpcrec.data.clicks.dataset import open_dataset
from hpcrec.data.clicks.manifest import read_manifest, vocabulary_path
from hpcrec.data.config import DatasetConfig, ReaderConfig
from hpcrec.data.raw.fields import Fields
from hpcrec.data.unseen_shares import usual_shares
from hpcrec.embedding.config import TableConfig
from hpcrec.errors import InputError
from hpcrec.inference.description import LOGIT_OFFSET, Description, read_description
from hpcrec.inference.export.weights import (
    Weights,
    dense_weights,
    finite,
    whole_tables,
)
from hpcrec.inference.sparse import SPARSE, TrainedKeys
from hpcrec.inference.tables import id_ranges
from hpcrec.models.config import DlrmConfig
from hpcrec.models.dlrm.torchrec_names import to_torchrec
from hpcrec.models.factory import ModelFactory
from hpcrec.models.registry import stored_config, stored_settings
from hpcrec.options import from_json
from hpcrec.schema import Schema
from hpcrec.storage.tensor_files import Streamed, TensorFile, write_tensors
from hpcrec.tasks.click.export_data import of_dataset
from hpcrec.tasks.click.feature_tables import FeatureTables
from hpcrec.tasks.click.scorer import ClickScorer
from hpcrec.training.config import TrainConfig
from hpcrec.training.state.kept_data import ExportData
from hpcrec.training.warm_start.origin import FirstRows
from hpcrec.training.warm_start.torchrec_state import TABLE_KEY, TorchRecState

_LAST_BIAS = "over_arch.model.1.bias"  # In TorchRec's state.


def of_run(
    checkpoint: Checkpoint, config: TrainConfig, data: ExportData, every_row: bool
) -> Weights:
    identity, schema = checkpoint.manifest.identity, from_json(Schema, data.features)
    model, settings = stored_settings(identity, "click"), from_json(TableConfig, identity)
    first = FirstRows.of(identity)
    width = stored_config(identity, "click").row_width
    features = FeatureTables(schema, width, settings, first.table_sizes)
    description = _describe(schema, config.dataset, model, features)
    description.features["first_table_sizes"] = first.table_sizes
    if LOGIT_OFFSET in identity:
        description.settings[LOGIT_OFFSET] = identity[LOGIT_OFFSET]
    tables = partial(whole_tables, checkpoint, features.tables, first.seed)
    weights = _with_data(Weights(description, dense_weights(checkpoint), tables), data)
    # A vocabulary has only values that are in use, but a range of ids may be nearly empty.
    if every_row or weights.vocabularies:
        return weights
    if (trained := TrainedKeys.of(checkpoint, features.tables)) is None:
        return weights
    numbers = trained.is_sparse.nonzero()[0].tolist()
    weights.description.features[SPARSE] = {"tables": numbers, "seed": first.seed}
    shapes = weights.description.tables.values()
    for shape, rows in zip(shapes, trained.stored_rows(features.tables), strict=True):
        shape[0] = rows
    tables = partial(tables, trained=trained)
    return dataclasses.replace(weights, tables=tables, write_more=trained.write)


def of_torchrec(path: Path, given: DatasetConfig, tables: TableConfig) -> Weights:
    """A dataset, if one is given, names the columns and may add vocabularies."""
    state, dataset = TorchRecState(path), None
    schema = state.schema
    if given.location is not None:
        dataset = open_dataset(given, ReaderConfig(), 0, World.alone())
        state.check_fits(dataset.schema, prepared=dataset.digests()["encoding"] is not None)
        schema = dataclasses.replace(dataset.schema, table_sizes=schema.table_sizes)
    features = FeatureTables(schema, state.config.embedding_dim, tables)
    description = _describe(schema, given, state.config.settings(), features)
    dense = {name: finite(value) for name, value in state.dense.items()}
    weights = Weights(description, dense, lambda _: map(state.rows, range(features.features)))
    return weights if dataset is None else _with_data(weights, of_dataset(dataset, given))


def _describe(
    schema: Schema, given: DatasetConfig, model: dict[str, Any], features: FeatureTables
) -> Description:
    settings = model | features.config.identity()
    if given.multi_hot_sizes:
        schema = dataclasses.replace(schema, bag_sizes=())
        settings["multi_hot_sizes"] = given.multi_hot_sizes
        settings["multi_hot_distribution_type"] = given.multi_hot_distribution_type
    names = [*schema.categorical, *(f"{schema.categorical[f]}.remainder" for f in features.split)]
    tables = {name: [t.rows, t.width] for name, t in zip(names, features.tables, strict=True)}
    return Description("click", settings, dataclasses.asdict(schema), None, tables, {})


def _with_data(weights: Weights, data: ExportData) -> Weights:
    weights = dataclasses.replace(weights, held_out=lambda: (data.split, data.samples()))
    if data.manifest is None or not (manifest := read_manifest(folder := data.manifest.parent)):
        return weights
    encoding = {
        "reading": dataclasses.asdict(Fields.of(manifest)),
        "dense_transform": manifest.dense_transform,
        "dense": list(map(dataclasses.asdict, manifest.dense)),
        "hash_buckets": manifest.hash_buckets,
        "unseen_in_validation": usual_shares(manifest),
    }
    return dataclasses.replace(
        weights,
        description=dataclasses.replace(weights.description, encoding=encoding),
        vocabularies={
            f.name: (vocabulary_path(folder, f.name), f.size) for f in manifest.categorical
        },
    )


def write_state_dict(model: Path, out: Path) -> None:
    """Split and narrow tables are multiplied out, since TorchRec's DLRM has only plain ones."""
    description = dataclasses.replace(read_description(model), encoding=None)
    config = from_json(DlrmConfig, description.settings)
    scorer = ClickScorer(model, description, ModelFactory(config))
    if scorer.schema.histories:
        raise InputError("TorchRec's DLRM has no histories that share a table. Drop --format.")
    width, schema = config.embedding_dim, scorer.schema
    tensors = {}
    for feature, (name, size) in enumerate(
        zip(schema.categorical, schema.table_sizes, strict=True)
    ):
        pieces = scorer.vectors_of(feature, id_ranges(size, width))
        tensors[TABLE_KEY.format(f"t_{name}")] = Streamed(np.float32, (size, width), pieces)
    dense = to_torchrec(scorer.model.state_dict(), config)
    dense[_LAST_BIAS] = dense[_LAST_BIAS] + scorer.logit_offset
    for name, value in dense.items():
        tensors[name] = Streamed.of(value.numpy())
    if out.suffix.lower() == ".safetensors":
        write_tensors(out, tensors)
        return
    write_tensors(whole := model / "state.safetensors", tensors)
    with warnings.catch_warnings(action="ignore"):  # That they cannot be written to.
        state = {name: torch.from_numpy(v) for name, v in TensorFile(whole).tensors.items()}
    with out.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # As it closes the archive, torch hides a failed write.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None
