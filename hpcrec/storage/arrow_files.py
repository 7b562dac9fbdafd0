"""Opens files for Arrow, which takes a path with a colon for a URL, and needs it in UTF-8.

Parquet is written with a checksum for each page, and checked wherever a file has them.
"""

import os
from pathlib import Path, PosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

_HAS_CHECKSUMS = int(pa.__version__.partition(".")[0]) >= 15  # petastorm needs pyarrow 14.


def arrow_file(path: Path, mode: str = "rb") -> Any:
    """The path may be a URL's, as `folder_at` gives it."""
    return pa.OSFile(os.fsencode(path), mode) if isinstance(path, PosixPath) else path.open(mode)


class ParquetReader(pq.ParquetFile):  # type: ignore[misc]
    """Holds only a buffer of each column, where Arrow would load a whole row group."""

    def __init__(self, path: Path, buffer_bytes: int = 1 << 16) -> None:
        checks = {"page_checksum_verification": True} if _HAS_CHECKSUMS else {}
        super().__init__(arrow_file(path), buffer_size=buffer_bytes, pre_buffer=False, **checks)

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
