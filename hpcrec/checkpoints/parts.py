"""A checkpoint's binary files: each rank's rows, and the tensors that all ranks share."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from hpcrec.arrays import Array
from hpcrec.storage.page_cache import forget

_PIECE_BYTES = 1 << 22  # Its copies stay in the processor's caches.
_SYNC_BYTES, _MOST_CACHED_BYTES = 1 << 30, 1 << 27


class RowFile(NamedTuple):
    name: str
    size: int
    crc32: int


class TensorLayout(NamedTuple):
    name: str
    dtype: str
    shape: list[int]


def _record(columns: int) -> np.dtype[Any]:
    return np.dtype([("key", "<i8"), ("row", "<f4", (columns,))])


def write_rows(
    path_of: Callable[[int], Path], pieces: Iterable[tuple[Array, Array]], spares_page_cache: bool
) -> list[tuple[int, RowFile]]:
    """A file for each width, at the path of its number. Returns their columns with them."""
    with ExitStack() as stack:
        writers: dict[int, _Writer] = {}
        for keys, rows in pieces:
            if (columns := rows.shape[1]) not in writers:
                file = stack.enter_context(path_of(len(writers)).open("wb"))
                writers[columns] = _Writer(file, spares_page_cache)
            records = np.empty(len(keys), _record(columns))
            records["key"], records["row"] = keys, rows
            writers[columns].write(records)
        return [(columns, writer.finish()) for columns, writer in writers.items()]


def count_rows(part: RowFile, columns: int) -> int:
    return part.size // _record(columns).itemsize


def read_rows(file: BinaryIO, columns: int) -> Iterator[tuple[Array, Array]]:
    record = _record(columns)
    for piece in _pieces(file, max(1, _PIECE_BYTES // record.itemsize) * record.itemsize):
        records = np.frombuffer(piece, record)
        yield records["key"].astype(np.int64), records["row"].astype(np.float32)


def write_tensors(path: Path, tensors: Mapping[str, Array]) -> RowFile:
    """One after another. `layouts_of` them goes in the manifest."""
    with path.open("wb") as file:
        writer = _Writer(file)
        for values in tensors.values():
            writer.write(np.ascontiguousarray(values, values.dtype.newbyteorder("<")))
        return writer.finish()


def layouts_of(tensors: Mapping[str, Array]) -> list[TensorLayout]:
    return [TensorLayout(name, v.dtype.name, list(v.shape)) for name, v in tensors.items()]


def read_tensors(file: BinaryIO, layouts: list[TensorLayout]) -> dict[str, Array]:
    file.seek(0)
    return {
        name: np.fromfile(file, np.dtype(kind).newbyteorder("<"), prod(shape)).reshape(shape)
        for name, kind, shape in layouts
    }


def verify_file(file: BinaryIO, part: RowFile, on_progress: Callable[[], None]) -> str | None:
    if (size := os.fstat(file.fileno()).st_size) != part.size:
        return f"{part.name} has {size:,} bytes, not {part.size:,}"
    crc32 = 0
    for piece in _pieces(file, _PIECE_BYTES):
        crc32 = zlib.crc32(piece, crc32)
        on_progress()
    return None if crc32 == part.crc32 else f"{part.name} fails its checksum"


class _Writer:
    def __init__(self, file: BinaryIO, spares_page_cache: bool = False) -> None:
        self._file, self._size, self._crc32 = file, 0, 0
        self._spares_page_cache = spares_page_cache

    def write(self, piece: Array) -> None:
        content = piece.reshape(-1).view(np.uint8).data
        self._size += self._file.write(content)
        self._crc32 = zlib.crc32(content, self._crc32)
        if self._spares_page_cache and self._size % _MOST_CACHED_BYTES < len(content):
            self._sync()
            forget(Path(self._file.name))
        elif self._size % _SYNC_BYTES < len(content):
            self._sync()  # One long wait at the end would look like a stall.

    def finish(self) -> RowFile:
        self._sync()
        return RowFile(Path(self._file.name).name, self._size, self._crc32)

    def _sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())


def _pieces(file: BinaryIO, size: int) -> Iterator[bytes]:
    """From its start, wherever other readers of the open file stand."""
    offset = 0
    while piece := os.pread(file.fileno(), size, offset):
        offset += len(piece)
        yield piece
