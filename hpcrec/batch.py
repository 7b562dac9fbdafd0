"""Samples as fixed-width records, which can be sliced, shuffled and sent as bytes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcrec.arrays import Array
from hpcrec.schema import GROUP, SEGMENT, WEIGHT, Schema

# A group is a hash of its value, and a segment is the number of its value.
METRIC_TYPES = {WEIGHT: np.float32, GROUP: np.int64, SEGMENT: np.int32}


@dataclass(frozen=True)
class Batch:
    """One rank's share of a step. It may be empty."""

    samples: Array
    global_size: int


def sample_dtype(schema: Schema) -> np.dtype[Any]:
    """`position` is the sample's place in the epoch, and is set by the reader.

    Of several labels, a missing one is NaN.
    """
    id_type = np.int32 if max(schema.table_sizes, default=0) <= 1 << 31 else np.int64
    fields = [
        ("position", np.int64),
        ("label", np.float32, schema.logits_shape),
        ("dense", np.float32, (len(schema.dense),)),
        ("ids", id_type, (len(schema.id_tables),)),
        *((name, METRIC_TYPES[name]) for name in schema.metric_columns),
    ]
    return np.dtype(fields, align=True)


def join_samples(pieces: list[Array], dtype: np.dtype[Any]) -> Array:
    """Concatenates as bytes, since numpy would copy records field by field."""
    if not pieces:
        return np.empty(0, dtype)
    return np.concatenate([piece.view(np.uint8) for piece in pieces]).view(dtype)
