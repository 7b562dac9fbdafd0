"""The output folder of `prepare`, which holds a whole dataset or refuses to train."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hpcrec.data.manifest import MANIFEST, STAGING, VOCABULARY
from hpcrec.errors import InputError
from hpcrec.lock import output_folder
from hpcrec.schema import SPLITS

_FOLDERS = (*SPLITS, VOCABULARY)


@contextmanager
def staged(out: Path, inputs: list[Path], overwrite: bool) -> Iterator[Path]:
    """Yields a folder to build the dataset in. An older dataset stays until this one is whole."""
    staging = out / STAGING
    with output_folder(out):
        _check(out, inputs, overwrite)
        if not (out / MANIFEST).exists():
            _remove_folders(out)  # Left by a run that was killed while it moved them in.
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            yield staging
        except BaseException:
            shutil.rmtree(staging, ignore_errors=True)
            raise
        (out / MANIFEST).unlink(missing_ok=True)
        _remove_folders(out)
        for name in (*_FOLDERS, MANIFEST):
            (staging / name).rename(out / name)
        shutil.rmtree(staging)


def _remove_folders(out: Path) -> None:
    for folder in (out / name for name in _FOLDERS):
        if folder.is_symlink():
            folder.unlink()
        elif folder.exists():
            shutil.rmtree(folder)


def _check(out: Path, inputs: list[Path], overwrite: bool) -> None:
    for path in inputs:
        if any(path.resolve().is_relative_to(out.resolve() / name) for name in _FOLDERS):
            raise InputError(f"{path} lies where the dataset would go. Choose another --out.")
    taken = [out / name for name in (*_FOLDERS, MANIFEST) if (out / name).exists()]
    whole = (out / MANIFEST).exists() and (out / VOCABULARY).exists()
    if taken and not whole and not (out / STAGING / MANIFEST).exists():
        raise InputError(f"{taken[0]} exists and is not from `prepare`. Choose another --out.")
    if (out / MANIFEST).exists() and not overwrite:
        raise InputError(f"{out} already holds a dataset. Give --overwrite, or another --out.")
