"""A table, as the engine knows it. Its number in a key is its place in the engine's list."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    rows: int
    width: int
    scale: float | None = None  # First weights are within this of `centre`. None is TorchRec's.
    centre: float = 0.0
    ids_per_sample: float = 1.0  # Only steers table-wise sharding.
