"""Samples as fixed-width records, which can be sliced, shuffled and sent as bytes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcrec.arrays import Array
from hpcrec.schema import Schema


@dataclass(frozen=True)
class Batch:
    """One rank's share of a step. It may be empty."""

    samples: Array
    global_size: int


def sample_dtype(schema: Schema) -> np.dtype[Any]:
    """`position` is the sample's place in the epoch, and is set by the reader."""
    id_type = np.int32 if max(schema.table_sizes, default=0) <= 1 << 31 else np.int64
    fields = [
        ("position", np.int64),
        ("label", np.float32),
        ("dense", np.float32, (len(schema.dense),)),
        ("ids", id_type, (len(schema.id_tables),)),
    ]
    return np.dtype(fields, align=True)


def join_samples(pieces: list[Array], dtype: np.dtype[Any]) -> Array:
    """Concatenates as bytes, since numpy would copy records field by field."""
    if not pieces:
        return np.empty(0, dtype)
    return np.concatenate([piece.view(np.uint8) for piece in pieces]).view(dtype)
