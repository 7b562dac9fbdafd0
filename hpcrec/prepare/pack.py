"""A scratch file of named lists of flat arrays, any slice of which can be read by itself."""

import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.raw.text.cells import string_buffers, strings_of
from hpcrec.errors import JobError


class PackWriter:
    """Appends arrays to a pack."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._places: dict[str, list[tuple[int, int, int]]] = defaultdict(list)

    @property
    def nbytes(self) -> int:
        return self._file.tell()

    def add(self, name: str, array: Array) -> None:
        self._places[name].append((self._file.tell(), array.size, ord(array.dtype.char)))
        self._file.write(np.ascontiguousarray(array).reshape(-1).data)

    def add_strings(self, name: str, strings: pa.Array) -> None:
        offsets, data = string_buffers(strings)
        self.add(f"{name} offsets", narrowed(offsets, len(data)))
        self.add(name, data)

    def add_json(self, name: str, content: Any) -> None:
        self.add(name, np.frombuffer(json.dumps(content).encode(), np.uint8))

    def finish(self) -> None:
        tables = {}
        for name, places in self._places.items():
            tables[name] = self._file.tell(), len(places)
            self._file.write(np.array(places, np.int64).data)
        footer = json.dumps(tables).encode()
        self._file.write(footer + len(footer).to_bytes(8))


class Pack:
    """Reads slices of a pack's arrays."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __enter__(self) -> Self:
        self._file = self._path.open("rb")
        try:
            end = self._file.seek(-8, os.SEEK_END)
            self._file.seek(end - (size := int.from_bytes(self._file.read())))
            self._tables: dict[str, list[int]] = json.loads(self._file.read(size))
        except (OSError, ValueError) as error:
            self._file.close()
            raise self._damaged() from error
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def count(self, name: str) -> int:
        return self._tables[name][1] if name in self._tables else 0

    def read(self, name: str, index: int = 0, start: int = 0, end: int | None = None) -> Array:
        offset, size, kind = self._read(self._tables[name][0] + 24 * index, 3, np.int64).tolist()
        dtype, count = np.dtype(chr(kind)), (size if end is None else end) - start
        return self._read(offset + int(start) * dtype.itemsize, count, dtype)

    def strings(
        self, name: str, index: int = 0, start: int = 0, end: int | None = None
    ) -> pa.Array:
        last = None if end is None else end + 1
        offsets = self.read(f"{name} offsets", index, start, last).astype(np.int64)
        return strings_of(offsets - offsets[0], self.read(name, index, offsets[0], offsets[-1]))

    def json(self, name: str, index: int = 0) -> Any:
        return json.loads(self.read(name, index).tobytes())

    def _read(self, offset: int, count: int, dtype: Any) -> Array:
        array: Array = np.empty(count, dtype)
        self._file.seek(offset)
        if self._file.readinto(array.data) != array.nbytes:
            raise self._damaged()
        return array

    def _damaged(self) -> JobError:
        return JobError(
            f"{self._path} is damaged. Delete the dataset's .preparing folder, and start again."
        )


def read_json(name: str, path: Path) -> Any:
    with Pack(path) as pack:
        return pack.json(name)


def narrowed(numbers: Array, largest: int | None = None) -> Array:
    """In the smallest unsigned type."""
    largest = numbers.max(initial=0) if largest is None else largest
    return numbers.astype(np.min_scalar_type(largest))
