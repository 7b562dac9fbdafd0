"""What `export` needs of a click dataset."""

import dataclasses
from pathlib import Path
from typing import Any

from hpcrec.comm.world import World
from hpcrec.data.clicks.dataset import Dataset, open_dataset
from hpcrec.data.clicks.manifest import MANIFEST
from hpcrec.data.config import DatasetConfig
from hpcrec.data.location import folder_at
from hpcrec.inference.export.weights import refuse_other_data
from hpcrec.training.config import TrainConfig
from hpcrec.training.state.fingerprint import RunFingerprint
from hpcrec.training.state.kept_data import ExportData, held_out


def of_dataset(dataset: Dataset, given: DatasetConfig) -> ExportData:
    path = None if given.location is None else folder_at(given.location, given.reader) / MANIFEST
    manifest = path if path is not None and path.exists() else None
    return ExportData(dataclasses.asdict(dataset.schema), manifest, *held_out(dataset.splits))


def of_run(config: TrainConfig, identity: RunFingerprint, run: Path) -> ExportData:
    """Refuses any other dataset than the one that the run trained on."""
    given = config.dataset
    if identity["encoding"] is None:
        # Encoded data may need fewer rows than the run inherited, and this spares a pass over it.
        given = dataclasses.replace(
            given, num_embeddings_per_feature=tuple(identity["table_sizes"])
        )
    dataset = open_dataset(given, config.reader, config.run.seed, World.alone())
    found: dict[str, Any] = {"table_sizes": list(dataset.schema.table_sizes), **dataset.digests()}
    if found["encoding"] is None:  # Then only the columns' names are taken from it.
        del found["training_files"]
    refuse_other_data(identity, found, run, given.location)
    return of_dataset(dataset, given)
