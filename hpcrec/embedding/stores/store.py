"""The store: every row of this rank that has been changed and then evicted."""

from collections.abc import Iterator
from typing import Protocol

from hpcrec.arrays import Array

_ITEMS_PIECE_BYTES = 1 << 20


class Store(Protocol):
    """One thread at a time calls a store, but any may ask for its length."""

    @property
    def bytes_read(self) -> int:
        """From files."""

    @property
    def bytes_written(self) -> int:
        """To files."""

    def __len__(self) -> int: ...

    def read_written(self, keys: Array, rows: Array) -> Array:
        """Returns a mask of the keys that were ever written, and copies just their rows.

        Those go in order to the front of `rows`: C-contiguous float32, with room for all keys.
        """

    def write(self, keys: Array, rows: Array) -> None:
        """The keys must be distinct."""

    def items(self) -> Iterator[tuple[Array, Array]]:
        """Every written key once, with its row, in small pieces."""

    def close(self) -> None: ...


def item_pieces(count: int, columns: int) -> Iterator[slice]:
    size = max(1, _ITEMS_PIECE_BYTES // (8 + 4 * columns))
    return (slice(start, min(start + size, count)) for start in range(0, count, size))
