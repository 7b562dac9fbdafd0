"""`synth`: made-up logs with the public ones' layout and skew, and labels that can be learned."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from hpcrec.arrays import Array
from hpcrec.data.raw.config import SynthConfig
from hpcrec.data.raw.public_logs import AVAZU, AVAZU_CATEGORICAL
from hpcrec.data.raw.text.cells import as_hex
from hpcrec.data.synth.sessions import yoochoose_rows
from hpcrec.schema import CRITEO_CATEGORICAL, CRITEO_DENSE, LABEL
from hpcrec.storage.arrow_files import arrow_file
from hpcrec.storage.outputs import check_file, new_file

# The number of distinct values in each column of the Criteo Kaggle log.
KAGGLE_CARDINALITIES = (
    1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194,
    27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572,
)  # fmt: skip
_AVAZU_CARDINALITIES = (
    7, 7, 4737, 7745, 26, 8552, 559, 36, 2686408, 6729486, 8251, 5, 4,
    2626, 8, 9, 435, 4, 68, 172, 60,
)  # fmt: skip
_ZIPF_EXPONENT = 1.1
_BLOCK_ROWS = 1 << 16
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".lz4": "lz4", ".zst": "zstd"}


MakeRows = Callable[[np.random.Generator, range, int], pa.Table]  # With these numbers, of so many.


def synth(layout: str, path: Path, config: SynthConfig, make_rows: MakeRows | None = None) -> None:
    path = check_file(path, overwrite=config.overwrite, flag="FILE")
    random = np.random.default_rng(config.seed)
    usual_rows, separator, header = _LAYOUTS[layout]
    make_rows = make_rows or usual_rows
    options = csv.WriteOptions(include_header=False, delimiter=separator, quoting_style="none")
    compression = _COMPRESSIONS.get(path.suffix)
    with (
        new_file(path) as temporary,
        pa.output_stream(arrow_file(temporary, "wb"), compression) as stream,
    ):
        stream.write(header.encode())
        for start in range(0, config.rows, _BLOCK_ROWS):
            numbers = range(start, min(start + _BLOCK_ROWS, config.rows))
            csv.write_csv(make_rows(random, numbers, config.rows), stream, options)


def _avazu_rows(random: np.random.Generator, numbers: range, total: int) -> pa.Table:
    rows, hours = len(numbers), np.array(numbers) * 240 // total
    logits = np.full(rows, -1.8)
    columns = {"hour": 14102100 + hours // 24 * 100 + hours % 24}
    for i, (name, size) in enumerate(zip(AVAZU.columns[2:], _AVAZU_CARDINALITIES, strict=True)):
        ranks = popularity_ranks(random, size, rows)
        hashes = _scramble(ranks + (i << 24))
        logits += (hashes % 1001 - 500) / 800
        is_hash = name.startswith(("site", "app")) or name in AVAZU_CATEGORICAL[8:11]
        columns[name] = as_hex(hashes, np.zeros(rows, bool)) if is_hash else ranks - 2 * (i == 19)
    labels = (random.logistic(size=rows) < logits).astype(np.int8)
    ids = random.integers(1 << 64, size=rows, dtype=np.uint64)
    return pa.table({"id": ids, "click": labels, **columns})


def _criteo_rows(random: np.random.Generator, numbers: range, total: int) -> pa.Table:
    rows = len(numbers)
    return criteo_rows(random, rows, lambda size: popularity_ranks(random, size, rows))


def criteo_rows(random: np.random.Generator, rows: int, draw: Callable[[int], Array]) -> pa.Table:
    """`draw` gives a column's values as numbers, from how many it has in the Kaggle log."""
    logits = np.full(rows, -1.5)
    columns = {}
    for i, name in enumerate(CRITEO_DENSE):
        trait, missing = random.standard_normal(rows), random.random(rows) < 0.1 * (i % 4)
        logits += np.where(missing, 0, trait * 0.3 * np.cos(i))
        counts = np.exp(1 + i % 3 + 1.5 * trait).astype(np.int64) - (i == 1)  # Real logs have -1.
        columns[name] = pa.array(counts, mask=missing)
    for i, (name, size) in enumerate(zip(CRITEO_CATEGORICAL, KAGGLE_CARDINALITIES, strict=True)):
        hashes = _scramble(draw(size) + (i << 24))
        missing = random.random(rows) < (0.3 if i % 5 == 3 else 0)
        logits += np.where(missing, 0, (hashes % 1001 - 500) / 1000)
        columns[name] = as_hex(hashes, missing)
    labels = random.logistic(size=rows) < logits
    return pa.table({LABEL: labels.astype(np.int8), **columns})


def popularity_ranks(random: np.random.Generator, size: int, rows: int) -> Array:
    """Inverts the distribution function of a Pareto law that is cut off at `size`."""
    tail = _ZIPF_EXPONENT - 1
    survival = random.uniform((size + 1) ** -tail, 1, rows)
    return np.minimum(survival ** (-1 / tail), size).astype(np.int64)


def _scramble(numbers: Array) -> Array:
    """One to one on 32 bits."""
    numbers = numbers * 0x2C1B3C6D & 0xFFFFFFFF
    return (numbers ^ numbers >> 15) * 0x297A2D39 & 0xFFFFFFFF


# What makes the rows with these numbers, the separator, and the header.
_LAYOUTS = {
    "criteo": (_criteo_rows, "\t", ""),
    "avazu": (_avazu_rows, ",", ",".join(("id", *AVAZU.columns)) + "\n"),
    "yoochoose": (yoochoose_rows, ",", ""),
}
