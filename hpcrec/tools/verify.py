"""`verify`: reads a dataset, a run's checkpoints or a model whole, and checks every checksum."""

import json
from collections import deque
from pathlib import Path

from hpcrec.checkpoints.manager import CheckpointManager
from hpcrec.comm.world import World
from hpcrec.data.clicks.manifest import STAGING, read_manifest
from hpcrec.data.clicks.parquet import reading
from hpcrec.data.sessions.manifest import read_session_manifest
from hpcrec.errors import InputError
from hpcrec.inference import checksums
from hpcrec.inference.description import COPY_AGAIN, DESCRIPTION, read_description
from hpcrec.storage.arrow_files import ParquetReader
from hpcrec.storage.checksums import first_damaged, stored_checksums
from hpcrec.storage.outputs import starts_with_mark
from hpcrec.storage.versioned import FILES, MARK
from hpcrec.training.state.kept_data import FOLDER as KEPT_DATA

_OLDER = "It is from a release that wrote no checksums of"


def verify(folder: Path) -> str:
    """Says what was found sound, or raises InputError."""
    if not folder.is_dir():
        raise InputError(f"{folder} is no folder. Give a dataset, a run or a model.")
    manifests = [path for path in sorted(folder.glob("*.json")) if starts_with_mark(path, MARK)]
    is_dataset = manifests or (folder / STAGING).exists()
    if (folder / "checkpoints").is_dir():
        return _run(folder)
    if (folder / DESCRIPTION).exists() and starts_with_mark(folder / DESCRIPTION, '"hpcrec-model"'):
        checksums.verify(folder, read_description(folder))
        return _model(folder / DESCRIPTION)
    if is_dataset and (read_manifest(folder) or read_session_manifest(folder)):
        return _dataset(manifests[0])
    if manifests:
        return _model(manifests[0])
    raise InputError(
        f"{folder} has no checkpoints, nor a manifest of `prepare` or `export`, or that is "
        "damaged. Check the path, or copy it again."
    )


def _run(folder: Path) -> str:
    found = CheckpointManager(folder, World.alone()).check_all()
    for checkpoint, problem in found.items():
        if problem:
            raise InputError(
                f"the checkpoint {checkpoint} is damaged: {problem}. Restore it from a copy, or "
                "`train` goes on from an earlier one."
            )
    if not found:
        raise InputError(f"{folder} has no checkpoint. Wait for its first, or copy it again.")
    _read_whole(sorted((folder / KEPT_DATA).rglob("[!.]*.parquet")))
    return _sound(len(found), "checkpoint")


def _model(manifest: Path) -> str:
    try:
        sums = stored_checksums(manifest)
    except (ValueError, TypeError) as error:
        raise InputError(f"{manifest} is truncated or damaged. {COPY_AGAIN}") from error
    if not sums:
        return f"shows no damage. {_OLDER} whole files, so export it again to be sure."
    if damaged := first_damaged(manifest.parent, sums):
        raise InputError(f"{damaged} is missing, damaged or changed. {COPY_AGAIN}")
    return _sound(len(sums), "file")


def _dataset(manifest: Path) -> str:
    folder, listed = manifest.parent, json.loads(manifest.read_bytes()).get(FILES)
    paths = map(folder.joinpath, listed) if listed else sorted(folder.glob("*/*.parquet"))
    tables = [path for path in paths if path.suffix == ".parquet"]
    _read_whole(tables)
    if not listed:
        return f"shows no damage. {_OLDER} pages, so prepare it again to be sure."
    return _sound(len(tables), "file")


def _sound(count: int, noun: str) -> str:
    return f"is sound: {count:,} {noun}{'s' * (count > 1)}."


def _read_whole(tables: list[Path]) -> None:
    """Parquet holds its own checksums, which Arrow checks as it reads."""
    for path in tables:
        with reading(path), ParquetReader(path) as file:
            deque(file.iter_batches(1 << 13), maxlen=0)
