"""Help for kernels that read memory at random. It changes no result, so any kernel may use it."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hpcrec.arrays import Array

_CACHE_LINE = 64
AHEAD = 64  # How many turns of a loop it takes for the memory to arrive.
ROWS_AHEAD = 16


def aligned_zeros(count: int, dtype: np.dtype[Any]) -> Array:
    """Starts on a cache line, so that no item of 32 bytes lies across two."""
    size = count * dtype.itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    return np.ndarray(count, dtype, memory, -memory.ctypes.data % _CACHE_LINE)


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """Starts to load `array[index]`, which may be a row. The index may be out of range."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        view = context.make_array(array)(context, builder, arguments[0])
        size = builder.extract_value(view.strides, 0)
        start = cgutils.pointer_add(builder, view.data, builder.mul(arguments[1], size))
        if array.ndim == 1:
            _hint(builder, start)
            return
        with cgutils.for_range_slice(builder, size.type(0), size, size.type(_CACHE_LINE)) as loop:
            _hint(builder, cgutils.pointer_add(builder, start, loop[0]))

    return types.void(array, types.intp), generate


def _hint(builder: Any, address: Any) -> None:
    # For reading, into all levels of the cache, as data.
    operands = [builder.bitcast(address, cgutils.voidptr_t), *map(cgutils.int32_t, (0, 3, 1))]
    kind = cgutils.ir.FunctionType(cgutils.ir.VoidType(), [each.type for each in operands])
    builder.call(builder.module.declare_intrinsic("llvm.prefetch", [kind.args[0]], kind), operands)


prefetch = intrinsic(_prefetch)
