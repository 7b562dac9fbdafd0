"""An exported model's tables, mapped from their file, in float32 or FBGEMM's row-wise int8."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.keys import ID_BITS, pack_keys
from hpcrec.errors import InputError
from hpcrec.inference.description import TABLES, Description
from hpcrec.jit import kernel
from hpcrec.jit.prefetch import AHEAD, prefetch
from hpcrec.storage.tensor_files import TensorFile

INT8_EXTRA_BYTES = 8  # After a row's weights: its scale and its least value, in float32.

_ID_MASK = (1 << ID_BITS) - 1
_PIECE_FLOATS = 1 << 22


def range_rows(width: int) -> int:
    """How many rows of a table are in memory at a time."""
    return max(1, _PIECE_FLOATS // width)


def id_ranges(rows: int, width: int) -> Iterator[Array]:
    step = range_rows(width)
    return (np.arange(start, min(start + step, rows)) for start in range(0, rows, step))


def quantized(rows: Array) -> Array:
    """The bytes of FBGEMM's FloatToFused8BitRowwiseQuantized."""
    least = rows.min(1, keepdims=True)
    spread = rows.max(1, keepdims=True) - least
    levels = np.rint((rows - least) * (np.float32(255) / (spread + np.float32(1e-8))))
    ending = np.hstack([spread / np.float32(255), least]).astype("<f4").view(np.uint8)
    return np.hstack([levels.astype(np.uint8), ending])


class MappedTables:
    def __init__(self, folder: Path, description: Description) -> None:
        file = TensorFile(folder / TABLES, read_at_random=True)
        self._is_int8 = description.quantization == "int8"
        dtype, extra = (np.uint8, INT8_EXTRA_BYTES) if self._is_int8 else (np.float32, 0)
        for name, (rows, width) in description.tables.items():
            found = file.tensors.get(name)
            if found is None or found.dtype != dtype or found.shape != (rows, width + extra):
                raise InputError(f"{folder / TABLES} is another model's. Export the run again.")
        self._data = file.data.view(dtype)
        self._starts = np.array([file.starts[name] for name in description.tables], np.int64)
        self._starts //= self._data.itemsize
        self.sizes = [rows for rows, _ in description.tables.values()]
        self.widths = np.array([width for _, width in description.tables.values()], np.int64)

    def rows(self, keys: Array, width: int) -> Array:
        """[keys, width]. Narrower rows end in zeros. The ids must be within their tables."""
        rows = np.empty((len(keys), width), np.float32)
        gather = _gather_int8 if self._is_int8 else _gather
        gather(self._data, self._starts, self.widths, keys, rows)
        return rows

    def of_table(self, table: int, ids: Array) -> Array:
        return self.rows(pack_keys(np.array(table), ids), int(self.widths[table]))


@kernel
def _gather(data: Array, starts: Array, widths: Array, keys: Array, rows: Array) -> None:
    for i in range(len(keys)):
        key = keys[min(i + AHEAD, len(keys) - 1)]
        width = widths[key >> ID_BITS]
        for column in range(0, width, 16):
            prefetch(data, starts[key >> ID_BITS] + (key & _ID_MASK) * width + column)
        width = widths[keys[i] >> ID_BITS]
        stored, row = data[starts[keys[i] >> ID_BITS] + (keys[i] & _ID_MASK) * width :], rows[i]
        for column in range(width):
            row[column] = stored[column]
        row[width:] = 0


@kernel
def _gather_int8(data: Array, starts: Array, widths: Array, keys: Array, rows: Array) -> None:
    ending = np.empty(INT8_EXTRA_BYTES, np.uint8)  # In the file it may be misaligned.
    floats = ending.view(np.float32)
    for i in range(len(keys)):
        key = keys[min(i + AHEAD, len(keys) - 1)]
        size = widths[key >> ID_BITS] + INT8_EXTRA_BYTES
        prefetch(data, starts[key >> ID_BITS] + (key & _ID_MASK) * size)
        prefetch(data, starts[key >> ID_BITS] + ((key & _ID_MASK) + 1) * size - 1)
        width, row = widths[keys[i] >> ID_BITS], rows[i]
        start = starts[keys[i] >> ID_BITS] + (keys[i] & _ID_MASK) * (width + INT8_EXTRA_BYTES)
        stored = data[start:]
        for byte in range(INT8_EXTRA_BYTES):
            ending[byte] = stored[width + byte]
        scale, least = floats[0], floats[1]
        for column in range(width):
            row[column] = np.float32(stored[column]) * scale + least
        row[width:] = 0
