"""safetensors files, written piece by piece and read by mapping them.

The layout is the length of a JSON header in eight bytes, the header, and the tensors' bytes.
The safetensors package needs each tensor whole in memory to write it, and a table may not fit.
"""

import json
import mmap
import os
from collections.abc import Iterable, Mapping
from math import prod
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from hpcrec.arrays import Array
from hpcrec.errors import InputError
from hpcrec.runtime.host_memory import available_bytes

BFLOAT16 = np.dtype([("bfloat16", "<u2")])  # numpy has none.

_DTYPES: dict[str, DTypeLike] = {
    "F64": "<f8",
    "F32": "<f4",
    "F16": "<f2",
    "BF16": BFLOAT16,
    "I64": "<i8",
    "U8": "u1",
}
_NAMES = {np.dtype(dtype): name for name, dtype in _DTYPES.items()}
_ALIGNMENT = 64
_MAX_HEADER_BYTES = 100_000_000  # The format's own limit.


class Streamed(NamedTuple):
    """A tensor that need not fit in memory."""

    dtype: DTypeLike
    shape: tuple[int, ...]
    pieces: Iterable[Array]

    @staticmethod
    def of(array: Array) -> "Streamed":
        return Streamed(array.dtype, array.shape, [array])

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize

    def write(self, file: BinaryIO) -> None:
        pieces = (np.ascontiguousarray(piece, self.dtype) for piece in self.pieces)
        written = sum(file.write(piece.reshape(-1).view(np.uint8).data) for piece in pieces)
        assert written == self.nbytes


def write_tensors(path: Path, tensors: Mapping[str, Streamed]) -> None:
    """Takes the tensors' pieces in their order."""
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, tensor in tensors.items():
        start, end = end, end + tensor.nbytes
        kind = _NAMES[np.dtype(tensor.dtype)]
        header[name] = {"dtype": kind, "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-(8 + len(text)) % _ALIGNMENT)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for tensor in tensors.values():
            tensor.write(file)
        file.flush()
        os.fsync(file.fileno())


class TensorFile:
    """Nothing is read until it is used, and the kernel may drop what has been."""

    def __init__(self, path: Path, read_at_random: bool = False) -> None:
        self.tensors: dict[str, Array] = {}  # They cannot be written to.
        self.starts: dict[str, int] = {}  # In `data`.
        try:
            with path.open("rb") as file:
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if (length := int.from_bytes(mapped[:8], "little")) > _MAX_HEADER_BYTES:
                raise ValueError("it has no header")
            self.data: Array = np.frombuffer(mapped, np.uint8)[8 + length :]
            for name, entry in json.loads(mapped[8 : 8 + length]).items():
                if name != "__metadata__":
                    start, end = entry["data_offsets"]
                    own = self.data[start:end].view(_DTYPES[entry["dtype"]])
                    self.tensors[name], self.starts[name] = own.reshape(entry["shape"]), start
        except FileNotFoundError as error:
            raise InputError(f"{path} is missing. Check the path, or copy it again.") from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{path} is truncated, damaged or no safetensors file of floats ({error!r}). "
                "Copy it again."
            ) from error
        # Reading ahead pays only while the pages that it brings can stay.
        if read_at_random and len(mapped) > available_bytes() // 2:
            mapped.madvise(mmap.MADV_RANDOM)
