"""What `export` needs of a dataset of sessions."""

import dataclasses
from pathlib import Path
from typing import Any

from hpcrec.comm.world import World
from hpcrec.data.sessions.days import Days, open_days
from hpcrec.data.sessions.folders import MANIFEST, holds_sessions
from hpcrec.errors import InputError
from hpcrec.inference.export.weights import OWN_DATASET, refuse_other_data
from hpcrec.training.config import TrainConfig
from hpcrec.training.state.fingerprint import RunFingerprint
from hpcrec.training.state.kept_data import ExportData, held_out


def of_days(days: Days, folder: Path) -> ExportData:
    features = dataclasses.asdict(days.records.columns) | {"first_item": days.first_item}
    splits = {name: days.stages[-1].splits[name] for name in ("train", "validation")}
    manifest = folder / MANIFEST if (folder / MANIFEST).exists() else None
    return ExportData(features, manifest, *held_out(splits))


def of_run(config: TrainConfig, identity: RunFingerprint, run: Path) -> ExportData:
    """Refuses any other dataset than the one that the run trained on."""
    folder = config.dataset.location
    if not (isinstance(folder, Path) and holds_sessions(folder)):
        raise InputError(f"{folder} holds no sessions. {OWN_DATASET}")
    span, sizes = identity["max_session_length"], identity["table_sizes"]
    days = open_days(
        folder, config.dataset, config.days, span, World.alone(), sizes, identity["days"]
    )
    found: dict[str, Any] = {"side_columns": days.records.columns.names[1:], **days.digests()}
    refuse_other_data(identity, found, run, folder)
    return of_days(days, folder)
