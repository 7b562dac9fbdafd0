"""What the training rows teach about each column: numeric statistics, and vocabularies."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcrec.arrays import Array
from hpcrec.data.manifest import NULL_ID, RESERVED_IDS, UNKNOWN_ID
from hpcrec.data.raw.interner import NULL_CODE

DENSE_TRANSFORM = ["fill-zero", "clip-zero", "log1p", "standardize"]


def log_scale(dense: Array) -> Array:
    """The steps of DENSE_TRANSFORM that need no statistics. fmax turns NaN into 0, too."""
    scaled: Array = np.log1p(np.fmax(dense, 0))
    return scaled.astype(np.float32)


class Moments:
    """Running mean and sample deviation of each feature, without cancellation."""

    def __init__(self, features: int) -> None:
        self.mean = np.zeros(features)
        self._squares = np.zeros(features)
        self._count = 0

    def add(self, values: Array) -> None:
        """Takes [features, rows]."""
        rows, values = values.shape[1], values.astype(np.float64)
        shift, total = values.mean(axis=1) - self.mean, self._count + rows
        self._squares += values.var(axis=1) * rows + shift**2 * (self._count * rows / total)
        self.mean += shift * (rows / total)
        self._count = total

    @property
    def std(self) -> Array:
        """1 for a constant feature, so that dividing by it is harmless."""
        std = np.sqrt(self._squares / max(self._count - 1, 1))
        return np.where(std > 1e-9, std, 1.0)


@dataclass(frozen=True)
class Vocabulary:
    id_of_code: Array
    table: pa.Table  # `value` and `count` of each id. The reserved ids have no value.


def build_vocabulary(
    values: pa.Array, counts: Array, freq_threshold: int, max_size: int | None
) -> Vocabulary:
    """Takes each code's value and training count. Ids go by falling count, then by value."""
    frequent = np.flatnonzero(counts >= max(freq_threshold, 1))
    frequent = frequent[frequent != NULL_CODE]
    candidates = pa.table({"value": values.take(frequent), "count": counts[frequent]})
    order = pc.sort_indices(candidates, [("count", "descending"), ("value", "ascending")])
    kept = frequent[order.to_numpy()][: None if max_size is None else max_size - RESERVED_IDS]

    id_of_code = np.full(len(counts), UNKNOWN_ID, np.int32)
    id_of_code[NULL_CODE] = NULL_ID
    id_of_code[kept] = np.arange(RESERVED_IDS, RESERVED_IDS + len(kept))
    id_counts = np.zeros(RESERVED_IDS + len(kept), np.int64)
    np.add.at(id_counts, id_of_code, counts)
    id_values = pa.concat_arrays([pa.nulls(RESERVED_IDS, values.type), values.take(kept)])
    return Vocabulary(id_of_code, pa.table({"value": id_values, "count": id_counts}))
