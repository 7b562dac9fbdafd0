"""Help for kernels that read memory at random. It changes no result, so any kernel may use it."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hpcrec.arrays import Array

_CACHE_LINE = 64
AHEAD = 16  # How many turns of a loop it takes for the memory to arrive.


def aligned_zeros(count: int, dtype: np.dtype[Any]) -> Array:
    """Starts on a cache line, so that no item of 32 bytes lies across two."""
    size = count * dtype.itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    return np.ndarray(count, dtype, memory, -memory.ctypes.data % _CACHE_LINE)


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """Starts to load `array[index]`. The index may be out of range."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        view = context.make_array(array)(context, builder, arguments[0])
        offset = builder.mul(arguments[1], builder.extract_value(view.strides, 0))
        address = cgutils.pointer_add(builder, view.data, offset, cgutils.voidptr_t)
        # For reading, into all levels of the cache, as data.
        operands = [address, *map(cgutils.int32_t, (0, 3, 1))]
        kind = cgutils.ir.FunctionType(cgutils.ir.VoidType(), [each.type for each in operands])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, operands)

    return types.void(array, types.intp), generate


prefetch = intrinsic(_prefetch)
