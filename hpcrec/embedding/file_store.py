"""A store in files on local disk, of which a bounded part stays in memory."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.cached_records import CachedRecords
from hpcrec.embedding.file_index import FileIndex, index_bytes
from hpcrec.embedding.first_values import FirstValues
from hpcrec.embedding.store import item_pieces
from hpcrec.errors import InputError, JobError
from hpcrec.keymap import MISSING

_PIECE = 4096  # Keys worked on at a time, which bounds the temporaries.
_KEYS_MEMORY = 1 << 16
_FIXES = {
    errno.ENOSPC: "Free some space, give --store-dir a larger disk, or use more nodes.",
    errno.EDQUOT: "Free some of your quota, or give --store-dir a disk without one.",
    errno.EFBIG: "Raise the file size limit (ulimit -f), or use more ranks.",
}


class FileStore:
    """Rows lie in one file in order of first write, and their keys in another, for `items`.

    `most_rows` only divides the memory between index and rows, so it need not be exact.
    """

    def __init__(
        self, first_values: FirstValues, folder: Path, memory_bytes: int, most_rows: int
    ) -> None:
        self._first_values = first_values
        self._columns = first_values.layout.columns
        self._folder = folder
        index_memory = min(memory_bytes // 2, index_bytes(most_rows + most_rows // 16))
        row_memory = max(0, memory_bytes - index_memory - _KEYS_MEMORY)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._index = FileIndex(folder, index_memory)
            self._rows = CachedRecords(folder, self._columns, row_memory)
            self._keys = CachedRecords(folder, 2, _KEYS_MEMORY)
        except OSError as error:
            raise InputError(
                f"cannot create files in --store-dir {folder}: {error.strerror}. "
                "Name a folder on local disk that you can write to on every node."
            ) from error
        self._files = (self._index.buckets.file, self._rows.file, self._keys.file)

    def __len__(self) -> int:
        return len(self._index)

    @property
    def bytes_read(self) -> int:
        return sum(file.bytes_read for file in self._files)

    @property
    def bytes_written(self) -> int:
        return sum(file.bytes_written for file in self._files)

    def read(self, keys: Array, rows: Array) -> None:
        with self._explaining_failures():
            for start in range(0, len(keys), _PIECE):
                self._read_piece(keys[start : start + _PIECE], rows[start : start + _PIECE])

    def write(self, keys: Array, rows: Array) -> None:
        with self._explaining_failures():
            for start in range(0, len(keys), _PIECE):
                self._write_piece(keys[start : start + _PIECE], rows[start : start + _PIECE])

    def items(self) -> Iterator[tuple[Array, Array]]:
        for piece in item_pieces(len(self), self._columns):
            keys = np.empty(piece.stop - piece.start, np.int64)
            rows = np.empty((len(keys), self._columns), np.float32)
            with self._explaining_failures():
                self._keys.read_range(piece, keys.reshape(-1, 1))
                self._rows.read_range(piece, rows)
            yield keys, rows

    def close(self) -> None:
        for file in self._files:
            file.close()

    def _read_piece(self, keys: Array, rows: Array) -> None:
        places = self._index.find(keys)
        unwritten = np.flatnonzero(places == MISSING)
        self._first_values.fill(rows, unwritten, keys[unwritten])
        self._rows.read(places, rows)

    def _write_piece(self, keys: Array, rows: Array) -> None:
        places = self._index.find(keys)
        new = np.flatnonzero(places == MISSING)
        places[new] = self._index.add(keys[new])
        self._keys.write(places[new], keys[new].reshape(-1, 1))
        self._rows.write(places, rows)

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            fix = _FIXES.get(error.errno or 0, "Check the disk, or give --store-dir another.")
            megabytes = len(self) * 4 * self._columns / 1e6
            raise JobError(
                f"the store in {self._folder} failed with {len(self):,} rows "
                f"({megabytes:,.0f} MB) on this rank: {error.strerror}. {fix}"
            ) from error
