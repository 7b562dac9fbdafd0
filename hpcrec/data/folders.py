"""The files of a folder, as users mean it."""

import logging
from pathlib import Path

from hpcrec.data.clicks.manifest import in_numeric_order
from hpcrec.errors import InputError

logger = logging.getLogger(__name__)

_VERSIONED = (
    "marks a table that keeps replaced and deleted rows in its files, and all files are read. "
    "Write the table out as plain Parquet."
)
# Hidden folders which show that the files beside them are not the table's rows.
_MARKS = {
    "_delta_log": _VERSIONED,
    ".hoodie": _VERSIONED,
    "_temporary": "is left by a Spark job that has not finished, so rows may be missing. Write "
    "the table again.",
}


def list_files(top: Path) -> list[Path]:
    """Follows links, and leaves out what writers and file managers hide behind `_` or `.`."""
    files: list[Path] = []
    folders, seen = [top], set()
    while folders:
        folder = folders.pop()
        if folder.resolve() in seen:
            raise InputError(f"{folder} leads to a folder that is already read. Remove the link.")
        seen.add(folder.resolve())
        for path in folder.iterdir():
            if not path.name.startswith(("_", ".")):
                (folders if path.is_dir() else files).append(path)
            elif path.name in _MARKS and path.is_dir() and any(path.iterdir()):
                logger.warning(f"{path} {_MARKS[path.name]}")
    return in_numeric_order(files)
