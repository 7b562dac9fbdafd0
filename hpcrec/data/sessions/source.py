"""One split of a day as a source, with one group for each row group of its files."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hpcrec.arrays import Array
from hpcrec.data.clicks.parquet import is_parquet, open_parquet, reading
from hpcrec.data.folders import list_files
from hpcrec.data.loader.source import PIECE_ROWS
from hpcrec.data.sessions.columns import SessionColumns, SessionRecords
from hpcrec.data.sessions.manifest import SESSION_ID
from hpcrec.data.sessions.windows import in_windows, window_counts
from hpcrec.errors import InputError
from hpcrec.storage.watching import WatchedFiles, changed


class Footer(NamedTuple):
    path: Path
    group_rows: list[int]
    bounds: dict[str, list[float]]  # By column: each row group's least and largest value.
    group_windows: list[int] | None = None  # If its rows are read whole, in windows.


def files_of(split: Path) -> list[Path]:
    """Dask and Spark write a folder of parts where pandas writes a file."""
    if not split.is_dir():
        return [split]
    with reading(split):
        parts = list(filter(is_parquet, list_files(split)))
    if not parts:
        raise InputError(f"{split} is a folder without Parquet files. Write or copy it again.")
    return parts


def read_footer(path: Path, columns: SessionColumns, windows: Mapping[Path, int]) -> Footer:
    """Reads the values themselves only where the writer has left no statistics.

    `windows` has their length, for the files whose long rows are cut and not shortened.
    """
    with reading(path), open_parquet(path) as file:
        groups = range(file.num_row_groups)
        rows = [file.metadata.row_group(group).num_rows for group in groups]
        if filled := [group for group in groups if rows[group]]:
            columns.check(file.schema_arrow, path)  # pandas gives an empty table's columns no type.
        bounds = {n: [b for g in filled for b in _bounds(file, g, n)] for n in columns.names}
        if path not in windows:
            return Footer(path, rows, bounds)
        items = (file.read_row_group(g, columns.names[:1], use_threads=False)[0] for g in groups)
        counts = [int(window_counts(own, windows[path]).sum()) for own in items]
        return Footer(path, rows, bounds, counts)


def _bounds(file: pq.ParquetFile, group: int, name: str) -> list[float]:
    leaves = (file.metadata.row_group(group).column(i) for i in range(len(file.schema)))
    own = next((leaf for leaf in leaves if leaf.path_in_schema.rsplit(".", 2)[0] == name), None)
    if own is not None and own.statistics is not None and own.statistics.has_min_max:
        found = [own.statistics.min, own.statistics.max]
    else:
        pieces = (batch[name].flatten() for batch in file.iter_batches(PIECE_ROWS, [group], [name]))
        wide = (values for values in pieces if values.type != pa.float16())
        found = [bound for values in wide for bound in pc.min_max(values).as_py().values()]
    return [bound for bound in found if isinstance(bound, int | float)]


class SessionSource:
    def __init__(self, footers: Sequence[Footer], records: SessionRecords) -> None:
        self.paths = [footer.path for footer in footers]
        self.dtype = records.dtype
        counts = [count for one in footers for count in one.group_windows or one.group_rows]
        self.group_rows: Array = np.array(counts, np.int64)
        self.is_windowed = any(footer.group_windows for footer in footers)
        self.rows = int(self.group_rows.sum())
        self._footers, self._records = footers, records
        self._watched = WatchedFiles(self.paths)
        self._groups = [(footer, i) for footer in footers for i in range(len(footer.group_rows))]

    def read(self, group: int) -> Iterator[Array]:
        footer, index = self._groups[group]
        return self._watched.checked(self._decode(footer, index), footer.path)

    def _decode(self, footer: Footer, index: int) -> Iterator[Array]:
        row, records = 1 + sum(footer.group_rows[:index]), self._records
        with reading(footer.path), open_parquet(footer.path) as file:
            if file.metadata.num_rows != sum(footer.group_rows):
                raise changed(footer.path)
            names, threaded = records.columns.names, pa.cpu_count() > 1
            for batch in file.iter_batches(PIECE_ROWS, [index], names, use_threads=threaded):
                cut = in_windows(batch, records.span) if self.is_windowed else batch
                for start in range(0, len(cut), PIECE_ROWS):
                    yield records.decode(cut.slice(start, PIECE_ROWS), footer.path, row)
                row += batch.num_rows

    def item_lists(self) -> Iterator[pa.Array]:
        """The items of all stored rows, in order and whatever their length."""
        names = self._records.columns.names[:1]
        for path in self.paths:
            with self._watched.checking(path), reading(path), open_parquet(path) as file:
                if file.metadata.num_rows:
                    batches = file.iter_batches(PIECE_ROWS, columns=names, use_threads=False)
                    yield from (batch[0] for batch in batches)

    def pieces(self) -> Iterator[Array]:
        for group in np.flatnonzero(self.group_rows).tolist():
            yield from self.read(group)

    def session_ids(self) -> pa.ChunkedArray:
        """The numbers of the rows, unless all files name their sessions alike."""
        with self._watched.checking():
            named = [_session_ids(one.path) for one in self._footers if sum(one.group_rows)]
        chunks = [chunk for ids in named for chunk in ids]
        if sum(map(len, chunks)) == self.rows and len({chunk.type for chunk in chunks}) == 1:
            return pa.chunked_array(chunks)
        return pa.chunked_array([np.arange(self.rows)])


def _session_ids(path: Path) -> list[pa.Array]:
    with reading(path), open_parquet(path) as file:
        is_named = file.schema_arrow.names.count(SESSION_ID) == 1
        return list(file.read([SESSION_ID])[SESSION_ID].chunks) if is_named else []
