"""The files and features of Parquet without a manifest: encoded by users, or by NVTabular."""

import logging
import re
from pathlib import Path, PurePath

from hpcrec.data.clicks.manifest import in_numeric_order
from hpcrec.data.clicks.parquet import is_parquet, open_parquet, reading
from hpcrec.data.folders import list_files
from hpcrec.errors import InputError

logger = logging.getLogger(__name__)

FILE_LIST = "_file_list.txt"
_SPLIT_NAMES = {"train": ["train"], "validation": ["validation", "valid", "val"], "test": ["test"]}
# Of numeric and of categorical columns, and the first one's number.
_OWN_NAMES, _NVTABULAR_NAMES = ("int_", "cat_", 0), ("I", "C", 1)

Features = tuple[tuple[str, ...], tuple[str, ...]]


def find_files(folder: Path) -> dict[str, list[Path]]:
    entries = list(folder.iterdir())
    if (folder / "train").is_dir():  # Then a test.parquet beside it may well be the raw log.
        entries = [path for path in entries if path.is_dir()]
    files = {}
    for split, names in _SPLIT_NAMES.items():
        places = [path for path in entries if path.name == split] or [
            path for path in entries if path.name.lower().removesuffix(".parquet") in names
        ]
        if len(places) > 1:
            raise InputError(f"{places[0]} and {places[1].name} are both {split}. Move one away.")
        files[split] = _files_in(places[0]) if places else []
    return files


def find_features(path: Path) -> Features:
    """As many as the file has of each kind, so that a gap in their numbers is found missing."""
    with reading(path), open_parquet(path) as file:
        columns = {name.strip().lower() for name in file.schema_arrow.names}
    for *prefixes, first in (_OWN_NAMES, _NVTABULAR_NAMES):
        dense, categorical = (_numbered(columns, str(prefix), first) for prefix in prefixes)
        if dense or categorical:
            return dense, categorical
    raise InputError(
        f"{path} has no columns named int_0.., cat_0.., I1.. or C1... `hpcrec prepare table` "
        "makes a dataset from columns of any name."
    )


def _numbered(columns: set[str], prefix: str, first: int) -> tuple[str, ...]:
    count = sum(re.fullmatch(rf"{prefix.lower()}\d+", name) is not None for name in columns)
    return tuple(f"{prefix}{first + i}" for i in range(count))


def _files_in(split: Path) -> list[Path]:
    if not split.is_dir():
        return [split] if is_parquet(split) else []
    present = list(filter(is_parquet, list_files(split)))
    if not (split / FILE_LIST).exists():
        return present
    # Runs on hpcrec's own column names have never followed the list, and must resume.
    if present and any(
        names[:1] in [("int_0",), ("cat_0",)] for names in find_features(present[0])
    ):
        return present
    listed = _listed(split / FILE_LIST, present)
    if others := in_numeric_order(list(set(present) - set(listed))):
        logger.warning(
            f"{split / FILE_LIST} leaves out {len(others)} of the Parquet files "
            f"beside it, such as {others[0].name}. Delete the list to read them all."
        )
    return listed


def _listed(path: Path, present: list[Path]) -> list[Path]:
    """The list holds the paths at which the files were written, so files beside it come first."""
    lines = path.read_bytes().decode("utf-8-sig", "replace").splitlines()
    entries = [line.strip() for line in lines if line.strip()]
    if not entries:
        raise InputError(f"{path} is empty. Copy it again, or delete it to read every file there.")
    if entries[0].isdecimal() and (count := int(entries.pop(0))) != len(entries):
        raise InputError(f"{path} announces {count} files and lists {len(entries)}. Copy it again.")
    here = {file.parts[len(path.parent.parts) :]: file for file in present}
    files: dict[Path, None] = {}
    for entry in entries:
        parts = PurePath(entry).parts
        endings = (parts[i:] for i in range(len(parts)))
        file = next((here[ending] for ending in endings if ending in here), path.parent / entry)
        if not file.is_file() or file in files:
            problem = "twice" if file in files else "but there is no such file beside it or there"
            raise InputError(
                f"{path} lists {entry} {problem}. Copy the dataset again, or delete the list to "
                "read the files that are there."
            )
        files[file] = None
    return list(files)
