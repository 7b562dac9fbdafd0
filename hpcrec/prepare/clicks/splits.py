"""Which rows go to which split."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from fractions import Fraction
from itertools import accumulate
from pathlib import Path

import numpy as np

from hpcrec.arrays import Array
from hpcrec.data.raw.config import PrepareConfig
from hpcrec.data.raw.inputs import days_of
from hpcrec.errors import InputError
from hpcrec.jit import kernel
from hpcrec.jit.hashing import mix
from hpcrec.prepare.parsing import Chunk
from hpcrec.schema import SPLITS


def held_out_files(
    paths: list[Path], given: Mapping[Path, str], config: PrepareConfig
) -> list[Path]:
    """Those of the last day, where the split goes by days. Refuses flags that do not apply."""
    days = days_of(paths) if config.split is None and not given else None
    if days is None and config.last_day != "halved":
        raise InputError("--last-day needs several day_N files, and no other split. Leave it out.")
    return [path for path, day in zip(paths, days, strict=True) if day == days[-1]] if days else []


def split_borders(
    chunks: list[Chunk],
    given: Mapping[Path, str],
    held_out: list[Path],
    source: str,
    config: PrepareConfig,
) -> list[int]:
    """The first row of train, validation and test, and the number of rows."""
    rows = sum(chunk.rows for chunk in chunks)
    if given:
        counts: Counter[str] = Counter()
        for chunk in chunks:
            counts[given[chunk.layout.path]] += chunk.rows
        train, test, _ = accumulate(counts[split] for split in SPLITS)
        train = 9 * train // 10 if config.validation_from == "train" else train
        test += (rows - test) // 2 if config.validation_from == "test" else 0
    elif config.split is not None:
        # As fractions, since 0.7 + 0.1 falls short of 0.8 in floating point.
        shares = [Fraction(str(share)) for share in config.split]
        if config.split_counts_rows and sum(shares) != rows:
            raise InputError(
                f"--split counts {int(sum(shares)):,} rows, and the logs have {rows:,}. Give row "
                "counts that add up to that, or shares that add up to 1, such as 0.8,0.1,0.1."
            )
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


def halved_at_random(
    encode: Callable[[int, int], Array], borders: list[int], seed: int
) -> Callable[[int, int], Array]:
    """Wraps a reader of [columns, rows], for rows within one split.

    Of each two neighbouring held-out rows, a coin gives one to validation and the other to test.
    So both keep the file's order, and any stretch of either can be read by itself.
    """
    _, validation, test, rows = borders

    def reordered(start: int, end: int) -> Array:
        if start < validation:
            return encode(start, end)
        first = start - (test if start >= test else validation)
        picks = 2 * np.arange(end - start) + (_coins(first, end - start, seed) ^ int(start >= test))
        begin = validation + 2 * first
        pairs = encode(begin, min(begin + 2 * (end - start), rows))
        return pairs.take(
            np.minimum(picks, pairs.shape[1] - 1), axis=1
        )  # An odd row is a test row.

    return reordered


@kernel
def _coins(first: int, count: int, seed: int) -> Array:
    coins = np.empty(count, np.int64)
    for i in range(count):
        coins[i] = mix(mix(seed) + np.uint64(first + i)) >> np.uint64(63)
    return coins
