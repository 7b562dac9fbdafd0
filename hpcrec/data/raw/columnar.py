"""Raw tables in Parquet, Feather, Arrow's stream format or ORC, as groups of rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, ClassVar

import pyarrow as pa

from hpcrec.data.raw.arrow_types import plain
from hpcrec.data.raw.text.unpacking import opened
from hpcrec.errors import InputError
from hpcrec.storage.arrow_files import ParquetReader, arrow_file

_SAMPLED_ROWS = 64


class ColumnarFile(ABC):
    """An open file. Each of its groups of rows can be read by itself."""

    NAME: ClassVar[str]
    SUFFIXES: ClassVar[tuple[str, ...]] = ()
    START: ClassVar[bytes]
    schema: pa.Schema

    @abstractmethod
    def __init__(self, file: BinaryIO) -> None: ...

    @abstractmethod
    def group_rows(self) -> list[int]: ...

    @abstractmethod
    def _stored_batches(self, group: int, names: list[str]) -> Iterator[pa.RecordBatch]: ...

    def batches(self, group: int, names: list[str], size: int) -> Iterator[pa.RecordBatch]:
        """Each takes about `size` bytes once it is decoded."""
        for batch in filter(len, self._stored_batches(group, names)):
            batch.validate(full=True)  # These readers trust the offsets in a file.
            rows = max(1, size // max(batch.nbytes // len(batch), _row_bytes(batch)))
            yield from (batch.slice(start, rows) for start in range(0, len(batch), rows))


class _Parquet(ColumnarFile):
    NAME, SUFFIXES, START = "Parquet", (".parquet",), b"PAR1"

    def __init__(self, file: BinaryIO) -> None:
        self._file = ParquetReader(file)
        self.schema = self._file.schema_arrow

    def group_rows(self) -> list[int]:
        return [self._file.metadata.row_group(i).num_rows for i in range(self._file.num_row_groups)]

    def _stored_batches(
        self, group: int, names: list[str], rows: int = _SAMPLED_ROWS
    ) -> Iterator[pa.RecordBatch]:
        yield from self._file.iter_batches(rows, [group], names, use_threads=False)

    def batches(self, group: int, names: list[str], size: int) -> Iterator[pa.RecordBatch]:
        """Dictionaries and runs make the stored size no guide, so the first rows are decoded."""
        metadata = self._file.metadata.row_group(group)
        values = sum(metadata.column(i).num_values for i in range(metadata.num_columns))
        by_metadata = (metadata.total_byte_size + 8 * values) // metadata.num_rows + 1
        by_sample = _row_bytes(next(self._stored_batches(group, names)))
        return self._stored_batches(group, names, max(1, size // max(by_metadata, by_sample)))


class _Feather(ColumnarFile):
    NAME, START = "Feather", b"ARROW1"

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.schema = file, pa.ipc.open_file(file).schema

    def group_rows(self) -> list[int]:
        reader = self._reader(self.schema.names[:1])
        return [len(reader.get_batch(i)) for i in range(reader.num_record_batches)]

    def _stored_batches(self, group: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        yield self._reader(names).get_batch(group)

    def _reader(self, names: list[str]) -> pa.RecordBatchFileReader:
        wanted = [i for i, name in enumerate(self.schema.names) if name in names]
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=wanted)
        return pa.ipc.open_file(self._file, options=options)


class _ArrowStream(ColumnarFile):
    """It has no index, so it is one group."""

    NAME, START = "an Arrow stream", b"\xff\xff\xff\xff"

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.schema = file, pa.ipc.open_stream(file).schema

    def group_rows(self) -> list[int]:
        return [sum(map(len, self._stored_batches(0, [])))]

    def _stored_batches(self, group: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        self._file.seek(0)
        yield from pa.ipc.open_stream(self._file)


class _Orc(ColumnarFile):
    NAME, SUFFIXES, START = "ORC", (".orc",), b"ORC\n"

    def __init__(self, file: BinaryIO) -> None:
        from pyarrow import orc

        self._file = orc.ORCFile(file)
        self.schema = self._file.schema

    def group_rows(self) -> list[int]:
        first = self.schema.names[:1]
        return [len(self._file.read_stripe(i, first)) for i in range(self._file.nstripes)]

    def _stored_batches(self, group: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        yield self._file.read_stripe(group, names)


_FORMATS: tuple[type[ColumnarFile], ...] = (_Parquet, _Feather, _ArrowStream, _Orc)


def format_of(path: Path) -> type[ColumnarFile] | None:
    """By name, so that an empty part is an error, or by content, since Hive gives no suffix."""
    with opened(path) as file:
        start = file.read(8)
    suffix = path.suffix.lower()
    return next((f for f in _FORMATS if suffix in f.SUFFIXES or start.startswith(f.START)), None)


@contextmanager
def open_columnar(path: Path) -> Iterator[ColumnarFile]:
    kind = format_of(path) or _Parquet
    try:
        with arrow_file(path) as file:
            yield kind(file)
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{path} is truncated, damaged or not {kind.NAME}. Copy it again. "
            f"({' '.join(str(error).split())})"
        ) from error


def _row_bytes(batch: pa.RecordBatch) -> int:
    """Judged by the first rows."""
    first = batch.slice(0, _SAMPLED_ROWS)
    return int(sum(plain(column).nbytes for column in first.columns) // len(first) + 1)
