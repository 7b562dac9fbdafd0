"""Turns a written model's tables into int8, and measures what that costs."""

import dataclasses
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hpcrec.arrays import Array
from hpcrec.inference.description import TABLES
from hpcrec.inference.export.weights import Weights
from hpcrec.inference.model import open_scorer
from hpcrec.inference.tables import INT8_EXTRA_BYTES, quantized, range_rows
from hpcrec.storage.atomic import atomic_path
from hpcrec.storage.tensor_files import Streamed, TensorFile, write_tensors
from hpcrec.training.state.kept_data import first_samples

logger = logging.getLogger(__name__)


def quantize(folder: Path, weights: Weights, check_rows: int, model: str | None) -> None:
    path = folder / TABLES

    def measure() -> tuple[int, str, int, float | None]:
        samples = first_samples(check_rows, weights.held_out()[1])
        return path.stat().st_size, *open_scorer(folder, None, model, logger.info).scorer.quality(
            samples
        )

    size, title, rows, before = measure()
    with atomic_path(path) as temporary:
        tables = {
            name: Streamed(np.uint8, (count, width + INT8_EXTRA_BYTES), _pieces(path, name))
            for name, (count, width) in weights.description.tables.items()
        }
        write_tensors(temporary, tables)
    description = dataclasses.replace(weights.description, quantization="int8")
    description.write(folder)
    new_size, _, _, after = measure()
    description.source["int8"] = {
        "metric": title.lower(),
        "samples": rows,
        "float32": {"bytes": size, "value": before},
        "int8": {"bytes": new_size, "value": after},
    }
    description.write(folder)
    logger.info(
        f"Size of the tables: {size:,} bytes, and {new_size:,} in int8 ({new_size / size:.1%})."
    )
    if before is None or after is None:
        logger.info(
            f"The change in {title} is not known: that takes held-out rows with both labels."
        )
    else:
        logger.info(
            f"{title} over {rows:,} {weights.held_out()[0]} rows: {before:.6f}, and {after:.6f} "
            f"in int8 (change {after - before:+.6f})."
        )


def _pieces(path: Path, name: str) -> Iterator[Array]:
    """Read, not mapped, so that the table does not pass through this process's resident memory."""
    table = (mapped := TensorFile(path)).tensors[name]
    step, width = range_rows(table.shape[1]), table.shape[1]
    with path.open("rb") as file:
        file.seek(mapped.starts[name] - len(mapped.data), 2)
        for start in range(0, len(table), step):
            count = min(step, len(table) - start) * width
            yield quantized(np.fromfile(file, table.dtype, count).reshape(-1, width))
