"""A made-up log with Criteo Kaggle's rows and table sizes, or a share of both."""

import math
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.raw.config import SynthConfig
from hpcrec.data.synth.clicks import criteo_rows, popularity_ranks, synth

KAGGLE_ROWS = 45_840_617
_TRAINING_SHARE = 6 / 7
_NEVER_SCALED = 1000  # Values of a column.


def write_log(path: Path, rows: int) -> None:
    synth("criteo", path, SynthConfig(rows=rows, overwrite=True), _rows)


def _rows(random: np.random.Generator, numbers: range, total: int) -> pa.Table:
    """`hpcrec synth` would show only a third of the large tables' values in so many rows.

    So here new values arrive at a steady rate, until the training rows hold all of them, and go on
    arriving in the held-out rows. The other rows repeat earlier values, by a Zipf law.
    """

    def draw(kaggle_size: int) -> Array:
        size = max(min(kaggle_size, _NEVER_SCALED), math.ceil(kaggle_size * total / KAGGLE_ROWS))
        if size <= _NEVER_SCALED:
            return popularity_ranks(random, size, len(numbers))
        rate = size / (_TRAINING_SHARE * total)
        known = 1 + (np.arange(numbers.start, numbers.stop + 1) * rate).astype(np.int64)
        repeated = popularity_ranks(random, int(known[-1]), len(numbers))
        return np.where(known[1:] > known[:-1], known[1:], repeated)

    return criteo_rows(random, len(numbers), draw)


def write_last_rows(log: Path, rows: int, path: Path) -> None:
    with path.open("wb") as file:
        subprocess.run(["tail", "--lines", str(rows), log], stdout=file, check=True)
