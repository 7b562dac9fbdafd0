"""One file of sessions as a source, with one group for each row group."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hpcrec.arrays import Array
from hpcrec.data.parquet import open_parquet, reading
from hpcrec.data.session_manifest import SESSION_ID
from hpcrec.data.sessions.columns import SessionColumns, SessionRecords
from hpcrec.data.source import PIECE_ROWS


class Footer(NamedTuple):
    group_rows: list[int]
    largest_ids: list[int]  # In each categorical column.


def read_footer(path: Path, columns: SessionColumns) -> Footer:
    """Reads the ids themselves only where the writer has left no statistics."""
    with reading(path), open_parquet(path) as file:
        groups = range(file.num_row_groups)
        rows = [file.metadata.row_group(group).num_rows for group in groups]
        if not sum(rows):  # pandas gives an empty table's columns no type.
            return Footer([], [0] * len(columns.categorical))
        columns.check(file.schema_arrow, path)
        filled = [group for group in groups if rows[group]]
        largest = [max(_largest(file, g, name) for g in filled) for name in columns.categorical]
        return Footer(rows, largest)


def _largest(file: pq.ParquetFile, group: int, name: str) -> int:
    leaves = (file.metadata.row_group(group).column(i) for i in range(len(file.schema)))
    own = next((leaf for leaf in leaves if leaf.path_in_schema.rsplit(".", 2)[0] == name), None)
    if own is not None and own.statistics is not None and own.statistics.has_min_max:
        return int(own.statistics.max)
    batches = file.iter_batches(PIECE_ROWS, [group], [name])
    return max(pc.max(batch[name].flatten()).as_py() or 0 for batch in batches)


class SessionSource:
    def __init__(self, path: Path, group_rows: list[int], records: SessionRecords) -> None:
        """With no groups, the file need not exist."""
        self.path = path
        self.dtype = records.dtype
        self.group_rows: Array = np.array(group_rows, np.int64)
        self.rows = sum(group_rows)
        self._records = records

    def read(self, group: int) -> Iterator[Array]:
        row = 1 + int(self.group_rows[:group].sum())
        with reading(self.path), open_parquet(self.path) as file:
            names, threaded = self._records.columns.names, pa.cpu_count() > 1
            for batch in file.iter_batches(PIECE_ROWS, [group], names, use_threads=threaded):
                yield self._records.decode(batch, self.path, row)
                row += batch.num_rows

    def pieces(self) -> Iterator[Array]:
        for group in np.flatnonzero(self.group_rows).tolist():
            yield from self.read(group)

    def session_ids(self) -> pa.ChunkedArray:
        """The numbers of the rows, if the file names no sessions."""
        if self.rows:
            with reading(self.path), open_parquet(self.path) as file:
                if SESSION_ID in file.schema_arrow.names:
                    return file.read([SESSION_ID])[SESSION_ID]
        return pa.chunked_array([np.arange(self.rows)])
