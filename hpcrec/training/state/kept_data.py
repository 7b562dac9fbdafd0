"""What `export` needs of a dataset. A run keeps a copy, since scratch space gets purged."""

import io
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hpcrec.arrays import Array
from hpcrec.batch import join_samples
from hpcrec.data.clicks.manifest import MANIFEST, VOCABULARY
from hpcrec.data.loader.source import Source
from hpcrec.data.sessions import folders
from hpcrec.errors import InputError
from hpcrec.storage.atomic import atomic_path, remove_all_leftovers
from hpcrec.storage.versioned import Format

FOLDER = "for_export"
KEPT_ROWS = 1024

_DESCRIPTION, _SAMPLES = "kept.json", "samples.npy"
_REMEDY = "Delete that folder, and give the dataset that the run trained on in --dataset-dir."
_FORMAT = Format("hpcrec-kept-data", 1, _REMEDY)


class ExportData(NamedTuple):
    """A dataset, or a run's copy, as far as `export` reads it."""

    features: dict[str, Any]  # The task's description of the encoded columns, in JSON's types.
    manifest: Path | None  # If it was prepared. The vocabularies lie beside it.
    split: str
    samples: Callable[[], Iterable[Array]]  # Of that split, in pieces.


@dataclass(frozen=True)
class _Kept:
    features: dict[str, Any]
    manifest: str | None
    split: str


def held_out(splits: Mapping[str, Source]) -> tuple[str, Callable[[], Iterator[Array]]]:
    """The last of the splits that has any rows."""
    split = [name for name, source in splits.items() if source.group_rows.sum()] or [*splits]
    source = splits[split[-1]]
    groups = np.flatnonzero(source.group_rows).tolist()
    return split[-1], lambda: (piece for group in groups for piece in source.read(group))


def first_samples(count: int, pieces: Iterable[Array]) -> Iterator[Array]:
    for piece in pieces if count else ():
        yield piece[:count]
        if (count := count - len(piece)) <= 0:
            return


def has_kept_data(run: Path) -> bool:
    return (run / FOLDER / _DESCRIPTION).exists()


def drop_kept_data(run: Path) -> None:
    """Leaves any files that are not from `keep_data`."""
    for pattern in (_DESCRIPTION, _SAMPLES, MANIFEST, folders.MANIFEST, f"{VOCABULARY}/*.parquet"):
        for path in (run / FOLDER).glob(pattern):
            path.unlink()
    remove_all_leftovers(run / FOLDER)


def keep_data(run: Path, data: ExportData, beat: Callable[[], None]) -> None:
    """Its description comes last, so half a copy is none. `beat` is called while it works."""
    drop_kept_data(run)
    (folder := run / FOLDER).mkdir(exist_ok=True)
    if data.manifest is not None:
        (folder / VOCABULARY).mkdir(exist_ok=True)
        _copy(data.manifest, folder, beat)
        for path in (data.manifest.parent / VOCABULARY).glob("*.parquet"):
            _copy(path, folder / VOCABULARY, beat)
    pieces = []
    with suppress(InputError):  # A fault in these rows is reported if they are scored.
        pieces = list(first_samples(KEPT_ROWS, data.samples()))
    np.save(stored := io.BytesIO(), _cleaned(pieces))  # To a file, it would not say why it fails.
    with atomic_path(folder / _SAMPLES) as temporary:
        temporary.write_bytes(stored.getvalue())
    manifest = None if data.manifest is None else data.manifest.name
    _FORMAT.write(folder / _DESCRIPTION, _Kept(data.features, manifest, data.split))


def read_kept_data(run: Path) -> ExportData:
    folder = run / FOLDER
    kept = _FORMAT.read(folder / _DESCRIPTION, lambda content: _Kept(**content))
    manifest = None if kept.manifest is None else folder / kept.manifest
    if manifest is not None and not manifest.exists():
        raise InputError(f"{manifest} is missing. {_REMEDY}")

    def samples() -> list[Array]:
        try:
            stored = np.load(folder / _SAMPLES, allow_pickle=False)
        except (ValueError, EOFError, FileNotFoundError) as error:
            raise InputError(f"{folder / _SAMPLES} is missing or damaged. {_REMEDY}") from error
        return [stored] if len(stored) else []

    return ExportData(kept.features, manifest, kept.split, samples)


def _cleaned(pieces: list[Array]) -> Array:
    """Their padding and positions hold whatever was in memory before."""
    if not pieces:
        return np.empty(0)
    samples = join_samples(pieces, pieces[0].dtype)
    cleaned = np.zeros(len(samples), samples.dtype)
    for name in set(samples.dtype.names or ()) - {"position"}:
        cleaned[name] = samples[name]
    return cleaned


def _copy(path: Path, folder: Path, beat: Callable[[], None]) -> None:
    """The source may be at a URL."""
    with atomic_path(folder / path.name) as temporary, path.open("rb") as source:
        with temporary.open("wb") as copy:
            shutil.copyfileobj(source, copy)
        beat()
