"""The columns of a click dataset."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

MAX_TABLE_SIZE = 1 << 40
NO_ID = -1
SPLITS = ("train", "validation", "test")

LABEL = "label"
CRITEO_DENSE = tuple(f"int_{i}" for i in range(13))
CRITEO_CATEGORICAL = tuple(f"cat_{i}" for i in range(26))


@dataclass(frozen=True)
class Schema:
    dense: tuple[str, ...]
    categorical: tuple[str, ...]
    table_sizes: tuple[int, ...]
    # The most ids that a sample has of each feature. Empty if it has exactly one of each.
    bag_sizes: tuple[int, ...] = ()

    @property
    def id_columns(self) -> tuple[slice, ...]:
        """Where each feature's bag lies among a sample's ids."""
        borders = [0, *accumulate(self.bag_sizes or (1,) * len(self.categorical))]
        return tuple(slice(*pair) for pair in pairwise(borders))

    @property
    def id_tables(self) -> tuple[int, ...]:
        """The table of each column of a sample's ids. Shorter bags are padded with NO_ID."""
        sizes = self.bag_sizes or (1,) * len(self.categorical)
        return tuple(table for table, size in enumerate(sizes) for _ in range(size))
