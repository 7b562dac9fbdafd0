"""Numbers a column's strings in order of first appearance, across any number of blocks.

Arrow's own `index_in` would rebuild its table of all values for every block.
"""

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.errors import InputError
from hpcrec.hashing import mix
from hpcrec.jit import kernel

NULL_CODE = 0
_MAX_CODES = (1 << 31) - 1


class Interner:
    """Code 0 is the empty string, which also stands for null."""

    def __init__(self) -> None:
        self._count = 1
        self._offsets = np.zeros(2, np.int64)
        self._bytes = np.zeros(0, np.uint8)
        self._buckets = np.zeros(16, np.int32)

    def __len__(self) -> int:
        return self._count

    def encode(self, strings: pa.StringArray) -> Array:
        if strings.null_count:
            strings = strings.fill_null("")
        _, offset_buffer, byte_buffer = strings.buffers()
        offsets = np.frombuffer(offset_buffer, np.int32)[strings.offset :][: len(strings) + 1]
        data = np.frombuffer(byte_buffer or b"", np.uint8)
        self._reserve(len(strings), len(data))
        codes, self._count = _encode(
            offsets.copy(), data.copy(), self._offsets, self._bytes, self._buckets, self._count
        )
        return codes

    def values(self) -> pa.LargeStringArray:
        """The string of each code."""
        buffers = (pa.py_buffer(self._offsets), pa.py_buffer(self._bytes))
        return pa.LargeStringArray.from_buffers(self._count, *buffers)

    def _reserve(self, strings: int, size: int) -> None:
        codes = self._count + strings
        if codes > _MAX_CODES:
            raise InputError("a column has over 2 billion distinct values. Prepare fewer rows.")
        self._offsets = _at_least(self._offsets, codes + 1)
        self._bytes = _at_least(self._bytes, int(self._offsets[self._count]) + size)
        if 2 * codes > len(self._buckets):
            self._buckets = np.zeros(1 << (2 * codes).bit_length(), np.int32)
            _rehash(self._offsets, self._bytes, self._buckets, self._count)


def _at_least(array: Array, size: int) -> Array:
    return array if len(array) >= size else np.pad(array, (0, size * 3 // 2 - len(array)))


@kernel
def _home(data: Array, start: int, end: int, buckets: int) -> int:
    state = np.uint64(end - start)
    for i in range(start, end):
        state = state * np.uint64(0x100000001B3) + np.uint64(data[i])
    return int(mix(state) >> np.uint64(1)) & (buckets - 1)


@kernel
def _rehash(offsets: Array, stored: Array, buckets: Array, count: int) -> None:
    for code in range(1, count):
        bucket = _home(stored, offsets[code], offsets[code + 1], len(buckets))
        while buckets[bucket]:
            bucket = (bucket + 1) & (len(buckets) - 1)
        buckets[bucket] = code


@kernel
def _encode(
    starts: Array, data: Array, offsets: Array, stored: Array, buckets: Array, count: int
) -> tuple[Array, int]:
    codes = np.full(len(starts) - 1, NULL_CODE, np.int32)
    for row in range(len(codes)):
        start, length = np.int64(starts[row]), np.int64(starts[row + 1] - starts[row])
        if length == 0:
            continue
        bucket = _home(data, start, start + length, len(buckets))  # type: ignore[arg-type]
        while buckets[bucket]:
            other, same = offsets[buckets[bucket]], 0
            if offsets[buckets[bucket] + 1] - other == length:
                while same < length and stored[other + same] == data[start + same]:
                    same += 1
            if same == length:
                break
            bucket = (bucket + 1) & (len(buckets) - 1)
        else:
            for i in range(length):
                stored[offsets[count] + i] = data[start + i]
            offsets[count + 1] = offsets[count] + length
            buckets[bucket] = count
            count += 1
        codes[row] = buckets[bucket]
    return codes, count
