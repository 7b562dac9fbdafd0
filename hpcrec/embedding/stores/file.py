"""A store in files on local disk, of which a bounded part stays in memory."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.config import RowLayout, StorePrecision
from hpcrec.embedding.stores.cached_records import CachedRecords
from hpcrec.embedding.stores.file_index import FileIndex, index_bytes
from hpcrec.embedding.stores.growing import GrowingArray
from hpcrec.embedding.stores.packing import Packing
from hpcrec.embedding.stores.record_file import RecordFile
from hpcrec.embedding.stores.store import item_pieces
from hpcrec.embedding.stores.swept_file import MOST_SWEPT, SWEPT_RECORD_MEMORY, SweptFile
from hpcrec.embedding.stores.team import Team
from hpcrec.embedding.stores.unsaved import Unsaved
from hpcrec.errors import InputError, JobError
from hpcrec.jit.keymap import MISSING

_PIECE = 4096  # Keys worked on at a time, which bounds the temporaries.
_SWEPT_ROW_MEMORY = SWEPT_RECORD_MEMORY + 8  # With its key.
_PAGE_COLUMNS = 1024  # Rows this wide fill their pages, so sweeping gains nothing.
_FIXES = {
    errno.ENOSPC: "Free some space, give --store-dir a larger disk, or use more nodes.",
    errno.EDQUOT: "Free some of your quota, or give --store-dir a disk without one.",
    errno.EFBIG: "Raise the file size limit (ulimit -f), or use more ranks.",
}


class FileStore:
    """The index gives each key a place, in order of first write, and rows are stored by place.

    The index gets up to half the memory, sweeping up to a quarter, and rows the rest.
    `most_rows` only trims the first two, so it need not be exact.
    """

    def __init__(
        self,
        layout: RowLayout,
        folder: Path,
        memory_bytes: int,
        most_rows: int,
        precision: StorePrecision = "fp32",
        threads: int = 1,
    ) -> None:
        self._team = team = Team(threads)
        self._packing = Packing(layout, precision, team)
        self._words = self._packing.words
        self._folder = folder
        most_rows += most_rows // 16
        index_memory = min(memory_bytes // 2, index_bytes(most_rows))
        swept = min(most_rows, memory_bytes // 4 // _SWEPT_ROW_MEMORY, MOST_SWEPT)
        self._swept_rows = swept if self._words < _PAGE_COLUMNS else 0
        row_memory = memory_bytes - index_memory - self._swept_rows * _SWEPT_ROW_MEMORY
        try:
            folder.mkdir(parents=True, exist_ok=True)
            index_file, self._key_file = RecordFile(folder, team), RecordFile(folder, team)
            self._row_file = SweptFile(folder, self._words, self._swept_rows, team)
        except OSError as error:
            raise InputError(
                f"cannot create files in --store-dir {folder}: {error.strerror}. "
                "Name a folder on local disk that you can write to on every node."
            ) from error
        self._files = (index_file, self._key_file, self._row_file.swept, self._row_file.fixed)
        self._index = FileIndex(index_file, index_memory, team)
        self._rows = CachedRecords(self._row_file, self._words, row_memory, team)
        # Keys by place, for `items`, which meets swept rows in any order and the others in order.
        self._swept_keys = GrowingArray(np.int64, limit=self._swept_rows)

    def __len__(self) -> int:
        return len(self._index)

    @property
    def bytes_read(self) -> int:
        return sum(file.bytes_read for file in self._files)

    @property
    def bytes_written(self) -> int:
        return sum(file.bytes_written for file in self._files)

    def read_written(self, keys: Array, rows: Array) -> Array:
        written = np.empty(len(keys), np.bool_)
        with self._explaining_failures():
            for start in range(0, len(keys), _PIECE):
                places = self._index.find(keys[start : start + _PIECE])
                written[start : start + _PIECE] = found = places != MISSING
                places = places[found]
                piece, rows = rows[: len(places)], rows[len(places) :]
                records = self._packing.records_for(piece)
                self._rows.read(places, records)
                self._packing.unpack(records, piece)
        return written

    def write(self, keys: Array, rows: Array) -> None:
        with self._explaining_failures():
            for start in range(0, len(keys), _PIECE):
                self._write_piece(keys[start : start + _PIECE], rows[start : start + _PIECE])

    def expect(self, rows: int) -> None:
        """The index grows within its share of the memory, whatever comes."""

    def places_of(self, keys: Array) -> Array:
        places = np.empty(len(keys), np.int64)
        with self._explaining_failures():
            for start in range(0, len(keys), _PIECE):
                places[start : start + _PIECE] = self._index.find(keys[start : start + _PIECE])
        return places

    def items(self, unsaved: Unsaved | None = None) -> Iterator[tuple[Array, Array]]:
        unsaved = unsaved or Unsaved(len(self))
        with self._explaining_failures():
            for places, records in self._row_file.scan(unsaved.count):
                if not (wanted := unsaved.take(places)).all():
                    places, records = places[wanted], records[wanted]
                if len(places):
                    self._rows.read_frames(places, records)
                    yield self._keys_at(places), self._packing.unpacked(records.view(np.float32))
            # The scan misses swept rows that are only in memory, or that moved behind its back.
            for piece in item_pieces(min(unsaved.count, self._swept_rows), self._words):
                if len(places := unsaved.take_span(piece)):
                    self._rows.read(places, records := np.empty((len(places), self._words), "f4"))
                    yield self._keys_at(places), self._packing.unpacked(records)

    def close(self) -> None:
        for file in self._files:
            file.close()
        self._team.close()

    def _write_piece(self, keys: Array, rows: Array) -> None:
        places = self._index.find(keys)
        new = np.flatnonzero(places == MISSING)
        keys = keys[new]
        places[new] = self._index.add(keys)
        self._append_keys(keys)
        self._rows.write(places, self._packing.pack(rows))

    def _append_keys(self, keys: Array) -> None:
        start = len(self) - len(keys)
        room = max(0, self._swept_rows - start)
        swept, others = keys[:room], keys[room:]
        self._swept_keys.reserve(len(self))
        self._swept_keys.array[start : start + len(swept)] = swept
        if len(others):
            self._key_file.write_span(start + len(swept) - self._swept_rows, others)

    def _keys_at(self, places: Array) -> Array:
        if places[0] < self._swept_rows:
            return self._swept_keys.array[places]
        keys = np.empty(places[-1] + 1 - places[0], np.int64)
        self._key_file.read_span(int(places[0]) - self._swept_rows, keys)
        return keys if len(keys) == len(places) else keys[places - places[0]]

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            fix = _FIXES.get(error.errno or 0, "Check the disk, or give --store-dir another.")
            megabytes = len(self) * 4 * self._words / 1e6
            raise JobError(
                f"the store in {self._folder} failed with {len(self):,} rows "
                f"({megabytes:,.0f} MB) on this rank: {error.strerror}. {fix}"
            ) from error
