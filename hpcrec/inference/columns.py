"""A model's categorical columns, as its users know them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcrec.arrays import Array
from hpcrec.data.vocabulary_index import VocabularyIndex

_PIECE_IDS = 1 << 16


@dataclass(frozen=True)
class IdColumn:
    """A column whose values have ids."""

    name: str  # In the raw log, or in the encoded data that the model trained on.
    size: int
    index: VocabularyIndex | None  # None if the values are the ids.

    def values_of(self, ids: Array) -> tuple[Array, pa.Array]:
        """Which of the ids have a value, and those values. Reserved and retired ids have none."""
        if self.index is None:
            return np.ones(len(ids), np.bool_), pa.array(ids, pa.int64())
        values = self.index.take(ids)
        has_value = pc.binary_length(values).to_numpy() > 0
        return has_value, values.filter(pa.array(has_value))

    def vocabulary(self) -> Iterator[tuple[Array, pa.Array]]:
        """Ids and their values, in pieces."""
        for start in range(0, self.size, _PIECE_IDS):
            ids = np.arange(start, min(start + _PIECE_IDS, self.size))
            has_value, values = self.values_of(ids)
            yield ids[has_value], values
