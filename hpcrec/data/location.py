"""Where a dataset is: a path, or a URL that behaves like one."""

from pathlib import Path, PosixPath
from typing import cast
from urllib.parse import unquote

from hpcrec.errors import InputError

_LOCAL_URL = "file://"


def folder_at(location: Path | str, reader: str) -> Path:
    if isinstance(location, Path):
        folder = location
    elif location.startswith(_LOCAL_URL):
        folder = Path(unquote(location.removeprefix(_LOCAL_URL)))
    elif reader == "petastorm":
        folder = _remote(location)
    else:
        raise InputError(f"{location} is a URL. Copy the dataset, or give --reader petastorm.")
    if not folder.is_dir():
        problem = "is a file, not a dataset" if folder.exists() else "does not exist"
        raise InputError(
            f"--dataset-dir {location} {problem}. `hpcrec prepare criteo LOG --out DATASET` "
            "makes one from a raw log."
        )
    return folder


def is_local(path: Path) -> bool:
    return isinstance(path, PosixPath)


def _remote(url: str) -> Path:
    try:
        from upath import UPath

        folder = UPath(url)
        folder.exists()
    except Exception as error:  # Each protocol's package has errors of its own.
        raise InputError(
            f"{url} cannot be opened ({error}). Check the URL and its credentials, and install "
            "universal-pathlib and fsspec's package for its protocol."
        ) from error
    return cast(Path, folder)
