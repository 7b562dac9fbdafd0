"""A table, as the engine knows it. Its number in a key is its place in the engine's list."""

from collections.abc import Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Table:
    """A table's size, its width and the range of its first values."""

    rows: int
    width: int
    scale: float | None = None  # First weights are within this of `centre`. None is TorchRec's.
    centre: float = 0.0
    ids_per_sample: float = 1.0  # Only steers table-wise sharding.
    replicated: bool = False  # Whole on every rank, and outside the cache.


def replicating(tables: Sequence[Table], below: int) -> list[Table]:
    """The same tables, of which those with fewer rows are replicated."""
    return [replace(table, replicated=table.rows < below) for table in tables]
