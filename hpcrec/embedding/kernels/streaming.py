"""A gather that writes past the processor's caches, for a result that is large or another core's.

That spares fetching each line before it is overwritten, and keeps the rows themselves cached.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from hpcrec.arrays import Array
from hpcrec.jit import kernel
from hpcrec.jit.prefetch import ROWS_AHEAD, prefetch

_LEAST_BYTES = 8 << 20
_LINE_BYTES = 64


def worth_streaming(table: Array, rows: Array, for_another_core: bool = False) -> bool:
    if rows.nbytes < (1 if for_another_core else _LEAST_BYTES) or not table.flags.c_contiguous:
        return False
    return bool(rows.strides[0] % _LINE_BYTES == rows.ctypes.data % _LINE_BYTES == 0)


def _copy_line(_: Any, target: Any, source: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        line = ir.VectorType(ir.FloatType(), _LINE_BYTES // 4).as_pointer()
        target, source = (builder.inttoptr(address, line) for address in arguments)
        store = builder.store(builder.load(source, align=4), target, align=_LINE_BYTES)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.void(types.intp, types.intp), generate


def _fence(_: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


_stream_line, _finish_streaming = intrinsic(_copy_line), intrinsic(_fence)


@kernel
def gather_streaming(table: Array, index: Array, rows: Array) -> None:
    size = rows.strides[0]
    for i in range(len(index)):
        prefetch(table, index[min(i + 2 * ROWS_AHEAD, len(index) - 1)])
        source = table.ctypes.data + index[i] * table.strides[0]
        for offset in range(0, size, _LINE_BYTES):
            _stream_line(rows.ctypes.data + i * size + offset, source + offset)
    _finish_streaming()
