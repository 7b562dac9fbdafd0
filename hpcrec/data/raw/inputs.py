"""The order of the input files, and which of their rows go to which split."""

import math
import re
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

from hpcrec.data.raw.config import PrepareConfig
from hpcrec.errors import InputError


def _days(paths: list[Path]) -> list[int] | None:
    """The day numbers, if the input is several of Criteo Terabyte's day_N files."""
    matches = [re.fullmatch(r"day_(\d+)(\..*)?", path.name.lower()) for path in paths]
    days = [int(match[1]) for match in matches if match]
    return days if len(days) == len(paths) > 1 else None


def order_inputs(paths: list[Path], config: PrepareConfig) -> list[Path]:
    """As given, but days in numeric order: a shell's day_* puts day_10 before day_2."""
    seen = set()
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name the logs in it, as in {path / 'day_*'}.")
        if path.suffix.lower() == ".parquet":
            raise InputError(
                f"{path} is Parquet, and `prepare` reads text. Export it as TSV, or if it is "
                "already encoded, give its dataset to `hpcrec train --dataset-dir`."
            )
        if path.resolve() in seen:
            raise InputError(f"{path} is given twice. Name each log once.")
        seen.add(path.resolve())
    days = _days(paths)
    if days is None:
        return paths
    ordered = sorted(zip(days, paths, strict=True))
    for (day, path), (next_day, next_path) in pairwise(ordered):
        if next_day == day:
            raise InputError(f"{path} and {next_path} are the same day. Give only one of them.")
        if next_day > day + 1 and not config.allow_missing_days:
            raise InputError(f"day_{day + 1} is missing. Add it, or give --allow-missing-days.")
    return [path for _, path in ordered]


def split_borders(paths: list[Path], file_rows: list[int], config: PrepareConfig) -> list[int]:
    """The first row of train, validation and test, and the number of rows."""
    rows = sum(file_rows)
    if config.split is None:
        train = rows - file_rows[-1] if _days(paths) else 6 * (rows // 7)
        test = train + (rows - train) // 2
    else:
        # As fractions, since 0.7 + 0.1 falls short of 0.8 in floating point.
        shares = [Fraction(str(share)) for share in config.split]
        train, test = (math.floor(rows * sum(shares[:n]) / sum(shares)) for n in (1, 2))
    if train == 0:
        raise InputError(f"{rows} rows leave none to train on. Give more, or another --split.")
    return [0, train, test, rows]
