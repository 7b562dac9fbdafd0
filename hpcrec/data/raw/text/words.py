"""Lets kernels read eight bytes at once, so that a cell's length costs no branch."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

SPARE_BYTES = 8  # What a buffer needs after its last cell.


def _word_at(_: Any, data: Any, index: Any) -> Any:
    """From any address. The first byte is in the lowest bits."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = context.make_array(data)(context, builder, arguments[0]).data
        address = cgutils.pointer_add(
            builder, start, arguments[1], cgutils.ir.IntType(64).as_pointer()
        )
        return builder.load(address, align=1)

    return types.uint64(data, types.intp), generate


word_at = intrinsic(_word_at)
