"""The columns of a click dataset."""

from dataclasses import dataclass

MAX_TABLE_SIZE = 1 << 40
SPLITS = ("train", "validation", "test")

LABEL = "label"
CRITEO_DENSE = tuple(f"int_{i}" for i in range(13))
CRITEO_CATEGORICAL = tuple(f"cat_{i}" for i in range(26))


@dataclass(frozen=True)
class Schema:
    dense: tuple[str, ...]
    categorical: tuple[str, ...]
    table_sizes: tuple[int, ...]
