"""Which rows go to which split."""

import math
from fractions import Fraction
from pathlib import Path

from hpcrec.data.raw.config import PrepareConfig
from hpcrec.data.raw.inputs import days_of
from hpcrec.errors import InputError
from hpcrec.prepare.parsing import Chunk


def held_out_files(paths: list[Path], config: PrepareConfig) -> list[Path]:
    """Those of the last day, where the split goes by days."""
    days = days_of(paths) if config.split is None else None
    if days is None and config.last_day != "halved":
        raise InputError("--last-day needs several day_N files, and no --split. Leave it out.")
    return [path for path, day in zip(paths, days, strict=True) if day == days[-1]] if days else []


def split_borders(
    chunks: list[Chunk], held_out: list[Path], source: str, config: PrepareConfig
) -> list[int]:
    """The first row of train, validation and test, and the number of rows."""
    rows = sum(chunk.rows for chunk in chunks)
    if config.split is not None:
        # As fractions, since 0.7 + 0.1 falls short of 0.8 in floating point.
        shares = [Fraction(str(share)) for share in config.split]
        train, test = (math.floor(rows * sum(shares[:n]) / sum(shares)) for n in (1, 2))
    else:
        train = {"criteo": 6 * (rows // 7), "avazu": 9 * rows // 10}.get(source, 8 * rows // 10)
        if held_out:
            last_day = set(held_out)
            train = sum(chunk.rows for chunk in chunks if chunk.layout.path not in last_day)
        test = train + (rows - train) // 2 if config.last_day == "halved" else rows
    if train == 0:
        raise InputError(f"{rows} rows leave none to train on. Give more, or another --split.")
    return [0, train, test, rows]
