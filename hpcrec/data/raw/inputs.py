"""The input files, and their order."""

import re
from itertools import pairwise
from pathlib import Path

from hpcrec.data.clicks.manifest import VOCABULARY
from hpcrec.data.folders import list_files
from hpcrec.errors import InputError

_DAY = re.compile(r"day_(\d+)(\..*)?", re.IGNORECASE)


def days_of(paths: list[Path]) -> list[int] | None:
    """Each file's day, if the input is several day_N files, or folders, as Criteo Terabyte's is."""
    days = [int(match[1]) for match in map(_day_name, paths) if match]
    return days if len(days) == len(paths) and len(set(map(_day_path, paths))) > 1 else None


def list_inputs(given: list[Path], allow_missing_days: bool) -> list[Path]:
    """As given, but days in numeric order: a shell's day_* puts day_10 before day_2."""
    paths = []
    for path in given:
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        if not (path.is_dir() or path.is_file()):
            raise InputError(f"{path} is no file, and it is read more than once. Save it to one.")
        paths += _logs_in(path) if path.is_dir() else [path]
    refuse_repeats(paths)
    if (days := days_of(paths)) is None:
        return paths
    ordered = sorted(zip(days, paths, strict=True), key=lambda pair: pair[0])
    for (day, path), (next_day, next_path) in pairwise(ordered):
        if next_day == day and _day_path(path) != _day_path(next_path):
            raise InputError(f"{path} and {next_path} are the same day. Give only one of them.")
        if next_day > day + 1 and not allow_missing_days:
            raise InputError(f"day_{day + 1} is missing. Add it, or give --allow-missing-days.")
    return [path for _, path in ordered]


def refuse_repeats(paths: list[Path]) -> None:
    seen = set()
    for path in paths:
        if path.resolve() in seen:
            raise InputError(f"{path} is given twice. Name each log once.")
        seen.add(path.resolve())


def _logs_in(folder: Path) -> list[Path]:
    if not (files := list_files(folder)):
        raise InputError(f"{folder} is a folder with no files. Check the path.")
    for path in files:
        if path.suffix == ".json" and (path.parent / VOCABULARY).is_dir():
            raise InputError(
                f"{path.parent} holds a prepared dataset or a model, which would be read as a "
                "log. Name the logs themselves, or keep it outside their folder."
            )
    days = [path for path in files if _day_name(path)]
    if days_of(days) and (other := next((p for p in files if not _day_name(p)), None)):
        raise InputError(
            f"{other} lies among day_N files, and is none. Move it away, or name the days, as in "
            f"{_day_path(days[0]).parent}/day_*."
        )
    return files


def _day_path(path: Path) -> Path:
    """Spark writes day_3.parquet as a folder of parts."""
    return path if _DAY.fullmatch(path.name) else path.parent


def _day_name(path: Path) -> re.Match[str] | None:
    return _DAY.fullmatch(_day_path(path).name)
