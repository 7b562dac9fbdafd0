"""Parquet decoded by petastorm's `make_batch_reader`.

Its own sharding and shuffling depend on the rank count and on timing. So it is asked for one row
group at a time, and the order of samples stays the reader's.
"""

import functools
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hpcrec.data.clicks.columns import Columns, is_list
from hpcrec.data.clicks.parquet import ParquetSource
from hpcrec.data.loader.source import PIECE_ROWS
from hpcrec.data.location import is_local
from hpcrec.errors import InputError
from hpcrec.storage.arrow_files import arrow_file

_TYPES = {"bool", "int8", "uint8", "int16", "int32", "int64", "float", "double"}
_RAGGED = pa.large_list(pa.float64())  # Holds every id exactly, and whatever else a file may have.


def require_petastorm() -> None:
    # It uses what pyarrow has deprecated, and warns of columns that training does not read.
    warnings.filterwarnings("ignore", module="petastorm")
    try:
        import petastorm  # noqa: F401
    except Exception as error:  # Beside a newer pyarrow it fails in several ways.
        raise InputError(
            f"--reader petastorm cannot import petastorm ({error}). It needs an older pyarrow and "
            "numpy, so use an environment of its own: "
            "pip install --no-deps -r envs/requirements-petastorm.txt"
        ) from error


class PetastormSource(ParquetSource):
    def _open_file(self, path: Path) -> tuple[pq.ParquetFile, Columns]:
        file, columns = super()._open_file(path)
        for field in map(file.schema_arrow.field, columns.names.values()):
            kind = field.type.value_type if pa.types.is_list(field.type) else field.type
            if str(kind) not in _TYPES or not field.name.isidentifier():
                raise InputError(
                    f"{path}: petastorm cannot read the column {field.name!r} of {field.type}. "
                    "Give --reader pyarrow."
                )
        return file, columns

    def _batches(
        self, path: Path, file: pq.ParquetFile, index: int, names: list[str]
    ) -> Iterator[pa.RecordBatch]:
        from petastorm import TransformSpec, make_batch_reader

        if file.metadata.row_group(index).num_rows == 0:
            return
        found = file.schema_arrow
        bags = [name for name in names if is_list(found.field(name).type)]
        reader = make_batch_reader(
            "file:///rows.parquet",
            filesystem=_one_file_system()(path),
            schema_fields=[re.escape(name) for name in names],
            cur_shard=index,
            shard_count=file.num_row_groups,
            shuffle_row_groups=False,
            reader_pool_type="dummy",  # Decodes in this thread, and only when asked.
            num_epochs=None,  # With one epoch, that pool may see the end before the row group.
            transform_spec=TransformSpec(lambda rows: _keep_ragged(rows, bags)) if bags else None,
        )
        try:
            group = next(reader)
        finally:  # Its `with` prints.
            reader.stop()
            reader.join()
        columns = [getattr(group, name) for name in names]
        for start in range(0, len(columns[0]), PIECE_ROWS):
            pieces = [pa.array(c[start : start + PIECE_ROWS], from_pandas=True) for c in columns]
            yield pa.record_batch(
                [p.cast(_RAGGED) if n in bags else p for n, p in zip(names, pieces, strict=True)],
                names,
            )


def _keep_ragged(rows: Any, bags: list[str]) -> Any:
    """petastorm stacks plain lists, which fails unless they are of one length."""
    from pandas.arrays import ArrowExtensionArray

    for name in bags:
        rows[name] = ArrowExtensionArray(pa.array(rows[name]).cast(_RAGGED))
    return rows


@functools.cache
def _one_file_system() -> Any:
    """petastorm works only with file systems of pyarrow's old kind, which fsspec's no longer are.

    One that holds a single file also hides _common_metadata, which petastorm would unpickle.
    """
    from pyarrow.filesystem import FileSystem

    class OneFile(FileSystem):  # type: ignore[misc]
        def __init__(self, file: Path) -> None:
            self._file = file

        def isdir(self, path: str) -> bool:
            return False

        def isfile(self, path: str) -> bool:
            return True

        def open(self, path: str, mode: str = "rb") -> Any:
            return arrow_file(self._file) if is_local(self._file) else self._file.open("rb")

    return OneFile
