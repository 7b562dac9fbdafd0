"""Checks Arrow's columns and interleaves them into samples, without the GIL.

The kernels find the columns through Arrow's C data interface. So Python does nothing for each
column, and one compiled form serves every schema.
"""

import ctypes
from typing import Any

import numpy as np
import pyarrow as pa
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic

from hpcrec.arrays import Array
from hpcrec.batch import sample_dtype
from hpcrec.data.loader.records import as_rows
from hpcrec.jit import kernel
from hpcrec.jit.prefetch import prefetch
from hpcrec.schema import NO_ID, Schema

_INT32, _INT64, _FLOAT32, _FLOAT64, _INT32_LISTS, _INT64_LISTS, _OTHER = range(7)
_READABLE = (
    *(pa.int32(), pa.int64(), pa.float32(), pa.float64()),
    *(pa.list_(pa.int32()), pa.list_(pa.int64())),
)
# The 8-byte words of the interface's `struct ArrowArray`.
_NULL_COUNT, _OFFSET, _BUFFERS, _CHILDREN, _WORDS = 1, 2, 5, 6, 10
_LARGEST_NUMBER = float(np.finfo(np.float32).max)
_BLOCK_ROWS = 192  # Their records stay in the fastest cache while the columns are filled in.

_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Interleaver:
    """For batches of one Arrow schema. `names` are a lone label's, numbers' and features'."""

    def __init__(self, schema: Schema, found: pa.Schema, names: list[str]) -> None:
        self.found = found
        kinds = [_kind(found.field(name).type) for name in names]
        self.unreadable = [name for name, kind in zip(names, kinds, strict=True) if kind == _OTHER]
        # Of each column: its number in the batch, its kind, and then its target.
        plan = np.column_stack([[*map(found.get_field_index, names)], kinds, _targets(schema)])
        bags = (plan[:, 1] >= _INT32_LISTS) | (plan[:, 4] > 1)
        self._singles, self._bags = plan[~bags], plan[bags]

    def fill(self, samples: Array, batch: pa.RecordBatch) -> bool:
        """Returns whether all values were readable and good. A null never is."""
        if self.unreadable or not len(samples):
            return not len(samples)
        _, capsule = batch.__arrow_c_array__()  # Keeps the structures alive.
        address = _address_in(capsule, b"arrow_array")
        numbers, ids = as_rows(samples, np.float32), as_rows(samples, samples.dtype["ids"].base)
        good = _interleave(address, self._singles, numbers, ids)
        # Bags have a kernel of their own, which other data need not compile.
        return good and (not len(self._bags) or _interleave_bags(address, self._bags, ids))


def _kind(found: pa.DataType) -> int:
    plain = pa.list_(found.value_type) if pa.types.is_list(found) else found
    return _READABLE.index(plain) if plain in _READABLE else _OTHER


def _targets(schema: Schema) -> Array:
    """For a lone label, each number and each feature: its place, its limit or 0, and its bag size.

    A place counts values from the record's start. The bag size of a label or a number is 0.
    """
    dtype: Any = sample_dtype(schema)
    label, dense, ids = (
        dtype.fields[name][1] // dtype[name].base.itemsize for name in ("label", "dense", "ids")
    )
    sizes = (schema.table_sizes[table] for table in schema.feature_tables)
    features = zip(schema.id_columns, sizes, strict=True)
    return np.array(
        [
            *[(label, 2, 0)] * (len(schema.labels) == 1),
            *((dense + number, 0, 0) for number in range(len(schema.dense))),
            *((ids + bag.start, size, bag.stop - bag.start) for bag, size in features),
        ],
        np.int64,
    )


def _as_pointer(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), generate


_pointer = intrinsic(_as_pointer)


@kernel
def _child(array: int, number: int) -> tuple[int, int, int]:
    """The child's address, that of its values or list offsets, and how many of them to skip.

    The second address is 0 if the child has nulls. Without values it may be any other.
    """
    children = carray(_pointer(array), _WORDS, np.int64)[_CHILDREN]
    child = carray(_pointer(children), number + 1, np.int64)[number]
    words = carray(_pointer(child), _WORDS, np.int64)
    values = carray(_pointer(words[_BUFFERS]), 2, np.int64)[1]
    return child, 0 if words[_NULL_COUNT] else values or child, words[_OFFSET]


@kernel
def _interleave(batch: int, plan: Array, numbers: Array, ids: Array) -> bool:
    good = True
    for start in range(0, len(ids), _BLOCK_ROWS):
        stop = min(start + _BLOCK_ROWS, len(ids))
        for column in range(len(plan)):
            number, kind, place, limit, size = plan[column]
            _, address, skipped = _child(batch, number)
            if not address:
                return False
            for row in range(stop + column, stop + _BLOCK_ROWS, len(plan)):  # The next block's.
                prefetch(ids, row)
            if size:
                good &= _column(kind, address, skipped + start, limit, ids[start:stop, place])
            else:
                good &= _column(kind, address, skipped + start, limit, numbers[start:stop, place])
    return good


@kernel
def _column(kind: int, address: int, start: int, limit: int, target: Array) -> bool:
    values, stop = _pointer(address), start + len(target)
    if kind == _INT32:
        return _copy(carray(values, stop, np.int32)[start:], limit, target)
    if kind == _INT64:
        return _copy(carray(values, stop, np.int64)[start:], limit, target)
    if kind == _FLOAT32:
        return _copy(carray(values, stop, np.float32)[start:], limit, target)
    return _copy(carray(values, stop, np.float64)[start:], limit, target)


@kernel
def _copy(values: Array, limit: int, target: Array) -> bool:
    """The rules are those of `first_fault`. They have their own loops, which can be vectorized."""
    good = True
    if limit:
        for i in range(len(values)):
            good &= (values[i] >= 0) & (values[i] < limit)
        if not good:
            return False
        for i in range(len(values)):
            good &= values[i] == np.int64(values[i])
    else:
        for i in range(len(values)):
            good &= abs(values[i]) <= _LARGEST_NUMBER
    for i in range(len(values)):
        prefetch(values, i + _BLOCK_ROWS)  # The processor cannot follow so many columns.
        target[i] = values[i]
    return good


@kernel
def _interleave_bags(batch: int, plan: Array, ids: Array) -> bool:
    good, singles = True, np.arange(len(ids) + 1).astype(np.int32)
    for start in range(0, len(ids), _BLOCK_ROWS):
        stop = min(start + _BLOCK_ROWS, len(ids))
        for column in range(len(plan)):
            number, kind, place, limit, size = plan[column]
            child, address, skipped = _child(batch, number)
            offsets = singles[start : stop + 1]
            if address and kind >= _INT32_LISTS:
                offsets = carray(_pointer(address), skipped + stop + 1, np.int32)[skipped + start :]
                _, address, skipped = _child(child, 0)
            if not address:
                return False
            values, end = _pointer(address), skipped + offsets[-1]
            bags = ids[start:stop, place : place + size]
            if kind in (_INT32, _INT32_LISTS):
                good &= _copy_bags(carray(values, end, np.int32)[skipped:], offsets, limit, bags)
            elif kind in (_INT64, _INT64_LISTS):
                good &= _copy_bags(carray(values, end, np.int64)[skipped:], offsets, limit, bags)
            else:
                return False
    return good


@kernel
def _copy_bags(values: Array, offsets: Array, limit: int, bags: Array) -> bool:
    good, size = True, bags.shape[1]
    used = values[offsets[0] :]
    for i in range(len(used)):
        good &= (used[i] >= 0) & (used[i] < limit)
    for row in range(len(bags)):
        first = np.uint64(offsets[row])  # Unsigned, so that no index needs a test for wrapping.
        length = offsets[row + 1] - offsets[row]
        if not 0 <= length <= size:
            return False
        for i in range(length):
            bags[row, i] = values[first + np.uint64(i)]
        for i in range(length, size):
            bags[row, i] = NO_ID
    return good
