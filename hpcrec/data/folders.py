"""The files of a folder, as users mean it."""

from pathlib import Path

from hpcrec.data.manifest import in_numeric_order
from hpcrec.errors import InputError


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
    return in_numeric_order(files)
