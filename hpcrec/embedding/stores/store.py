"""The store: every row of this rank that has been changed and then evicted."""

from collections.abc import Iterator
from typing import Protocol

from hpcrec.arrays import Array
from hpcrec.embedding.stores.unsaved import Unsaved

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

    def expect(self, rows: int) -> None:
        """A hint, before the first write, that about so many will come."""

    def places_of(self, keys: Array) -> Array:
        """Keys have the places 0, 1, 2 and so on, in order of first write. Others have -1."""

    def items(self, unsaved: Unsaved | None = None) -> Iterator[tuple[Array, Array]]:
        """Every written key once, with its row, in small pieces.

        With `unsaved`, only those whose places it can take. Writes may then come between pieces.
        """

    def close(self) -> None: ...


def item_pieces(count: int, columns: int) -> Iterator[slice]:
    size = max(1, _ITEMS_PIECE_BYTES // (24 + 4 * columns))  # With a key, a place and a frame.
    return (slice(start, min(start + size, count)) for start in range(0, count, size))
