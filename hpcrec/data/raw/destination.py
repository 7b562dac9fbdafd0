"""The output folder of `prepare`, which holds a whole dataset or refuses to train."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hpcrec.data.manifest import MANIFEST, STAGING, VOCABULARY
from hpcrec.errors import InputError
from hpcrec.schema import SPLITS

_FOLDERS = (*SPLITS, VOCABULARY)


@contextmanager
def staged(out: Path, inputs: list[Path], overwrite: bool) -> Iterator[Path]:
    """Yields a folder to build the dataset in. An older dataset stays until this one is whole."""
    _check(out, inputs, overwrite)
    staging, existed = out / STAGING, out.exists()
    interrupted = staging.exists() and not (out / MANIFEST).exists()
    if interrupted:
        _remove_folders(out)
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        yield staging
    except BaseException:
        shutil.rmtree(staging if existed else out)
        raise
    (out / MANIFEST).unlink(missing_ok=True)
    _remove_folders(out)
    for name in (*_FOLDERS, MANIFEST):
        (staging / name).rename(out / name)
    shutil.rmtree(staging)


def _remove_folders(out: Path) -> None:
    for name in _FOLDERS:
        if (out / name).exists():
            shutil.rmtree(out / name)


def _check(out: Path, inputs: list[Path], overwrite: bool) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"--out {out} is a file. Name a folder.")
    for path in inputs:
        if any(path.resolve().is_relative_to(out.resolve() / name) for name in _FOLDERS):
            raise InputError(f"{path} lies where the dataset would go. Choose another --out.")
    taken = [out / name for name in (*_FOLDERS, MANIFEST) if (out / name).exists()]
    ours = (out / STAGING).exists() or ((out / MANIFEST).exists() and (out / VOCABULARY).exists())
    if taken and not ours:
        raise InputError(f"{taken[0]} exists and is not from `prepare`. Choose another --out.")
    if (out / MANIFEST).exists() and not overwrite:
        raise InputError(f"{out} already holds a dataset. Give --overwrite, or another --out.")
