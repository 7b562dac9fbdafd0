"""A split's Parquet files as a source, one group for each row group."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hpcrec.arrays import Array
from hpcrec.batch import sample_dtype
from hpcrec.comm.world import World
from hpcrec.data.clicks.columns import Columns
from hpcrec.data.loader.source import BURST_PIECES, MOST_ROWS_AHEAD, PIECE_ROWS
from hpcrec.errors import InputError, is_disk_full
from hpcrec.schema import LABEL, Schema
from hpcrec.storage.arrow_files import ParquetReader
from hpcrec.storage.watching import WatchedFiles

_OPEN_FILES = 8
_MOST_BYTES_AT_ONCE = 24 << 20
_LARGE_GROUP = MOST_ROWS_AHEAD // 4
_READ_BUFFER_BYTES = 1 << 18  # Without a buffer, Arrow loads a whole row group at once.


class ParquetSource:
    def __init__(self, paths: list[Path], schema: Schema, world: World) -> None:
        """Collective: the ranks share the work of checking every file's footer."""
        self.dtype = sample_dtype(schema)
        self.paths = paths
        self.schema = schema
        # Each call of Arrow's has to bring every column's dictionary back into the CPU's cache.
        pieces = _MOST_BYTES_AT_ONCE // (2 * self.dtype.itemsize * PIECE_ROWS)  # As 64-bit values.
        self._rows_at_once = PIECE_ROWS * min(max(pieces, 1), BURST_PIECES)
        self._idle: deque[tuple[Path, pq.ParquetFile, Columns]] = deque(maxlen=_OPEN_FILES)
        self._lock = threading.Lock()
        self._watched = WatchedFiles(paths)
        by_file = world.share(self._scan, paths)
        self.file_rows = [sum(rows) for rows in by_file]
        self.group_rows: Array = np.array([n for rows in by_file for n in rows], np.int64)
        self._groups = [
            (path, index, int(first_row))
            for path, rows in zip(paths, by_file, strict=True)
            for index, first_row in enumerate(np.cumsum([0, *rows])[:-1])
        ]

    def read(self, group: int) -> Iterator[Array]:
        path, index, first_row = self._groups[group]
        return self._watched.checked(self._decode(path, index, first_row), path)

    def labels(self, group: int) -> Iterator[Array]:
        path, index, _ = self._groups[group]
        with self._watched.checking(path), self._borrowed(path) as (file, columns):
            for batch in self._batches(path, file, index, [columns.names[LABEL]]):
                yield batch.column(0).to_numpy(zero_copy_only=False)

    def kept(self) -> Iterator[pa.RecordBatch]:
        """The schema's kept columns, of all rows in order."""
        names = list(self.schema.kept_columns)
        for path in self.paths:
            with self._watched.checking(path), reading(path), open_parquet(path) as file:
                if not set(names) <= set(file.schema_arrow.names):
                    raise InputError(f"{path} lacks its kept columns. Prepare the dataset again.")
                yield from file.iter_batches(PIECE_ROWS, columns=names, use_threads=False)

    @contextmanager
    def _borrowed(self, path: Path) -> Iterator[tuple[pq.ParquetFile, Columns]]:
        """An open file serves one reader at a time."""
        with self._lock:
            if found := next((one for one in self._idle if one[0] == path), None):
                self._idle.remove(found)
        with reading(path):
            opened = found[1:] if found else self._open_file(path)
            yield opened
        with self._lock:
            self._idle.append((path, *opened))

    def _open_file(self, path: Path) -> tuple[pq.ParquetFile, Columns]:
        file = ParquetReader(path, buffer_bytes=0)
        if not all(self._is_small(file, index) for index in range(file.num_row_groups)):
            file = open_parquet(path)
        return file, Columns(self.schema, path, file.schema_arrow)

    def _batches(
        self, path: Path, file: pq.ParquetFile, index: int, names: list[str]
    ) -> Iterator[pa.RecordBatch]:
        # The reader's threads cannot get far enough ahead to share large groups. Arrow's can.
        threaded = pa.cpu_count() > 1 and file.metadata.row_group(index).num_rows > _LARGE_GROUP
        for batch in file.iter_batches(self._rows_at_once, [index], names, use_threads=threaded):
            yield from (batch.slice(at, PIECE_ROWS) for at in range(0, len(batch), PIECE_ROWS))
            del batch  # Before the next is decoded.

    def _is_small(self, file: pq.ParquetFile, index: int) -> bool:
        """As `prepare`'s groups are. Reading one unbuffered pays for most of its checksums."""
        group = file.metadata.row_group(index)
        return group.num_rows <= self._rows_at_once and group.total_byte_size <= _MOST_BYTES_AT_ONCE

    def _decode(self, path: Path, index: int, first_row: int) -> Iterator[Array]:
        with self._borrowed(path) as (file, columns):
            for batch in self._batches(path, file, index, list(columns.names.values())):
                yield columns.decode(batch, first_row)
                first_row += batch.num_rows
                del batch

    def _scan(self, path: Path) -> list[int]:
        """The rows in each row group. Bad values that the footer shows fail now, not hours in."""
        with self._borrowed(path) as (file, columns):
            metadata, schema = file.metadata, file.schema
        names = {key: name for key, name in columns.names.items() if key not in columns.apart}
        limits = {name: columns.limits.get(key) for key, name in names.items()}
        leaves = [
            (i, limits[name], leaf.max_repetition_level > 0)
            for i, leaf in enumerate(map(schema.column, range(len(schema))))
            if (name := leaf.path.partition(".")[0] if leaf.max_repetition_level else leaf.path)
            in limits
        ]
        rows: list[int] = []
        for index in range(metadata.num_row_groups):
            group = metadata.row_group(index)
            if any(_suspect(group.column(i).statistics, limit, bag) for i, limit, bag in leaves):
                for _ in self._decode(path, index, sum(rows)):
                    pass
            rows.append(group.num_rows)
        return rows


def open_parquet(path: Path) -> pq.ParquetFile:
    return ParquetReader(path, _READ_BUFFER_BYTES)


def is_parquet(path: Path) -> bool:
    """By name, so that an empty part is an error, or by content, since Hive gives no suffix."""
    if path.suffix.lower() == ".parquet":
        return True
    with reading(path), path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _suspect(statistics: pq.Statistics | None, limit: int | None, is_list: bool) -> bool:
    if statistics is None:
        return False
    # Parquet counts empty lists as nulls.
    if not is_list and statistics.has_null_count and statistics.null_count:
        return True
    bounded = limit is not None and statistics.has_min_max
    return bounded and bool(statistics.min < 0 or statistics.max >= limit)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns Arrow's failures into messages that name the file."""
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing. Copy or prepare the dataset again.") from error
    except PermissionError as error:
        raise InputError(f"{path} may not be read. Check its permissions.") from error
    except (pa.ArrowException, OSError) as error:
        if is_disk_full(error):  # A write, of what was read.
            raise
        raise InputError(
            f"{path} is truncated, damaged or not Parquet. Copy or prepare it again. "
            f"({' '.join(str(error).split())})"
        ) from error
