"""Files that appear whole or not at all."""

import glob
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hpcrec.errors import is_disk_full

_RANDOM_PART = "[0-9a-f]" * 8
_KEPT_CHARACTERS = 60  # Of the name's end, so that the longest name has room for a prefix.


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, which replaces `path` on success."""
    temporary = temporary_beside(path)
    try:
        with blaming(path, temporary):
            yield temporary
            with temporary.open("rb") as written:
                os.fsync(written.fileno())
            temporary.replace(path)
    except BaseException:
        with suppress(OSError):  # The first failure is the one to report.
            temporary.unlink()
        raise


def write_text(path: Path, text: str) -> None:
    """A path in the text keeps its bytes, even if they are not UTF-8."""
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="surrogateescape")


def temporary_beside(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name[-_KEPT_CHARACTERS:]}")


def remove_leftovers(path: Path) -> None:
    """What killed jobs left under the names that `temporary_beside` gives."""
    name = glob.escape(path.name[-_KEPT_CHARACTERS:])
    for leftover in path.parent.glob(f".{_RANDOM_PART}.{name}"):
        remove(leftover)


def remove_all_leftovers(folder: Path) -> None:
    """For a folder that is ours alone."""
    for leftover in list(folder.rglob(f".{_RANDOM_PART}.*")):
        remove(leftover)


def remove(path: Path) -> None:
    """A file, a link, or a folder with all that is in it."""
    if path.is_dir() and not path.is_symlink():
        try:
            shutil.rmtree(path)
        except OSError as error:  # It names a file without its folder.
            raise OSError(error.errno, error.strerror, str(path)) from error
    else:
        path.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Its renames and removals so far will outlast a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some cluster file systems refuse this for folders.
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def blaming(path: Path, instead_of: Path | None = None) -> Iterator[None]:
    """A write that finds the disk full names no file. This makes it name `path`."""
    try:
        yield
    except OSError as error:
        if is_disk_full(error) and error.filename in (None, str(instead_of)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
