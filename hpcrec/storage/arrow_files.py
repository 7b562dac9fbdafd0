"""Opens files for Arrow, which takes a path with a colon for a URL, and needs it in UTF-8.

Parquet is written with a checksum for each page, and checked wherever a file has them.
"""

import os
from collections.abc import Iterator
from pathlib import Path, PosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

_HAS_CHECKSUMS = int(pa.__version__.partition(".")[0]) >= 15  # petastorm needs pyarrow 14.


def arrow_file(path: Path, mode: str = "rb") -> Any:
    """The path may be a URL's, as `folder_at` gives it."""
    return pa.OSFile(os.fsencode(path), mode) if isinstance(path, PosixPath) else path.open(mode)


class ParquetReader(pq.ParquetFile):  # type: ignore[misc]
    """Of a path or an `arrow_file`. Holds only a buffer of each column, not a whole row group."""

    def __init__(self, source: Any, buffer_bytes: int = 1 << 16) -> None:
        file = source if isinstance(source, pa.NativeFile) else arrow_file(source)
        checks = {"page_checksum_verification": True} if _HAS_CHECKSUMS else {}
        super().__init__(file, buffer_size=buffer_bytes, pre_buffer=False, **checks)

    def iter_batches(
        self, batch_size: int = 1 << 16, row_groups: Any = None, *more: Any, **options: Any
    ) -> Iterator[pa.RecordBatch]:
        groups = range(self.num_row_groups) if row_groups is None else row_groups
        left = sum(self.metadata.row_group(group).num_rows for group in groups)
        for batch in super().iter_batches(batch_size, groups, *more, **options):
            left -= batch.num_rows
            yield batch
        _refuse_missing(left)

    def read(self, *arguments: Any, **options: Any) -> pa.Table:
        table = super().read(*arguments, **options)
        _refuse_missing(self.metadata.num_rows - table.num_rows)
        return table

    def close(self, force: bool = True) -> None:
        super().close(force)


class ParquetWriter(pq.ParquetWriter):  # type: ignore[misc]
    def __init__(self, path: Path, schema: pa.Schema, **options: Any) -> None:
        checks = {"write_page_checksum": True} if _HAS_CHECKSUMS else {}
        self._file = arrow_file(path, "wb")
        super().__init__(self._file, schema, **checks, **options)

    def close(self) -> None:
        with self._file:
            try:
                super().close()
            finally:
                self.is_open = False  # Or after a failure it tries again when it is collected.


def write_parquet(table: pa.Table, path: Path) -> None:
    with ParquetWriter(path, table.schema) as writer:
        writer.write_table(table)


def _refuse_missing(rows: int) -> None:
    """Arrow takes a file that is cut short, or a damaged page header, for the end of a column."""
    if rows:
        raise OSError(f"its pages and its footer differ by {abs(rows):,} rows")
