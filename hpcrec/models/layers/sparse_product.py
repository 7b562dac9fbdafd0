"""A matrix product on a CPU that skips the zeros of its left factor, as a ReLU leaves them.

Every sum runs in index order, so neither alignment nor a row's place changes a result.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hpcrec.arrays import Array
from hpcrec.jit import kernel
from hpcrec.models.layers.fusion import as_array

# A panel of the right factor is a square of this side, which takes half of the L1 cache. One of
# its rows fills 8 of AVX2's 16 registers, and a word has a bit for each.
SIDE = 64
_ROWS = 128  # Of the left factor, that take their turns with a panel.
_LINE_FLOATS = 16
_WORD, _ROW = ir.IntType(SIDE), ir.VectorType(ir.FloatType(), SIDE)


def sparse_product(left: torch.Tensor, right: torch.Tensor, transposed: bool) -> torch.Tensor:
    """`left @ right`, or `left.T @ right`. Its rows start a multiple of SIDE floats apart."""
    depth, columns = right.shape
    rows, left_depth = left.shape[::-1] if transposed else left.shape
    assert left_depth == depth > 0, "the kernel checks no bounds"
    out = left.new_empty(rows, columns + -columns % SIDE)
    (_multiply_transposed if transposed else _multiply)(*map(as_array, (left, right, out)))
    return out[:, :columns]


# The intrinsics take addresses, and check no bounds.


def _nonzero_bits(_: Any, address: Any) -> Any:
    """Which of the SIDE floats there are not zero. NaN is not."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        values = builder.load(builder.inttoptr(arguments[0], _ROW.as_pointer()), align=4)
        return builder.bitcast(builder.fcmp_unordered("!=", values, _ROW(None)), _WORD)

    return types.uint64(types.intp), generate


def _add_panel_rows(_: Any, bits: Any, left: Any, step: Any, panel: Any, old: Any, new: Any) -> Any:
    """`new` = `old` + each row of the panel that has a bit, times the float so many steps on."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        bits, left, step, *rows = arguments
        panel, old, new = (builder.inttoptr(address, _ROW.as_pointer()) for address in rows)
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(_ROW, [_ROW] * 3), f"llvm.fmuladd.v{SIDE}f32"
        )
        total = cgutils.alloca_once_value(builder, builder.load(old, align=4))
        rest = cgutils.alloca_once_value(builder, bits)
        test, body, end = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)

        builder.position_at_end(test)
        bits = builder.load(rest)
        builder.cbranch(builder.icmp_unsigned("!=", bits, _WORD(0)), body, end)

        builder.position_at_end(body)
        row = builder.cttz(bits, ir.IntType(1)(1))
        builder.store(builder.and_(bits, builder.sub(bits, _WORD(1))), rest)
        address = builder.add(left, builder.mul(row, step))
        factor = builder.load(builder.inttoptr(address, _ROW.element.as_pointer()))
        factors = builder.insert_element(_ROW(None), factor, _WORD(0))
        factors = builder.shuffle_vector(
            factors, factors, ir.VectorType(ir.IntType(32), SIDE)(None)
        )
        terms = builder.load(builder.gep(panel, [row]), align=4)
        builder.store(builder.call(multiply_add, [factors, terms, builder.load(total)]), total)
        builder.branch(test)

        builder.position_at_end(end)
        builder.store(builder.load(total), new, align=4)

    return types.void(types.uint64, *[types.intp] * 5), generate


_nonzeros, _add_rows = intrinsic(_nonzero_bits), intrinsic(_add_panel_rows)


@kernel
def _aligned_rows(count: int) -> Array:
    memory = np.empty(count * SIDE + _LINE_FLOATS, np.float32)
    start = -np.int64(memory.ctypes.data // 4) % _LINE_FLOATS
    return memory[start : start + count * SIDE].reshape(count, SIDE)


@kernel
def _in_strips(right: Array) -> Array:
    """[strips, depth, SIDE], with zeros after the last column."""
    depth, columns = right.shape
    count = -(-columns // SIDE)
    strips = _aligned_rows(count * depth).reshape(count, depth, SIDE)
    for k in range(depth):
        for strip in range(count):
            terms = right[k, strip * SIDE : (strip + 1) * SIDE]
            for j in range(len(terms)):
                strips[strip, k, j] = terms[j]
            for j in range(len(terms), SIDE):
                strips[strip, k, j] = 0
    return strips


@kernel
def _mark_rows(left: Array, first: int, count: int, bits: Array) -> None:
    """Bit k of `bits[word, i]` tells whether `left[first + i, word * SIDE + k]` is not zero."""
    depth = left.shape[1]
    bits[-1] = 0
    for i in range(count):
        values = left[first + i]
        for word in range(depth // SIDE):
            bits[word, i] = _nonzeros(values.ctypes.data + 4 * SIDE * word)
        for k in range(depth - depth % SIDE, depth):
            bits[-1, i] |= np.uint64(values[k] != 0) << np.uint64(k % SIDE)


@kernel
def _multiply(left: Array, right: Array, out: Array) -> None:
    """A row's sums start from a row of zeros, and go to `out` with the last panel."""
    strips, words = _in_strips(right), -(-len(right) // SIDE)
    bits, sums = np.empty((words, _ROWS), np.uint64), _aligned_rows(_ROWS + 1)
    sums[-1] = 0
    for first in range(0, len(out), _ROWS):
        count = min(_ROWS, len(out) - first)
        _mark_rows(left, first, count, bits)
        for strip in range(len(strips)):
            for word in range(words):
                panel = strips[strip, word * SIDE].ctypes.data
                for i in range(count):
                    factors = left[first + i, word * SIDE :].ctypes.data
                    old = sums[i if word else -1].ctypes.data
                    new = out[first + i, strip * SIDE :] if word == words - 1 else sums[i]
                    _add_rows(bits[word, i], factors, 4, panel, old, new.ctypes.data)


@kernel
def _multiply_transposed(left: Array, right: Array, out: Array) -> None:
    """SIDE samples at a time, so that each factor is read from memory once."""
    units, strips = len(out), out.shape[1] // SIDE
    sums = _aligned_rows(strips * units).reshape(strips, units, SIDE)
    sums[:] = 0
    bits = np.empty(units, np.uint64)
    # An odd number of lines, or a column's floats would compete for a few sets of the cache.
    block = np.empty((SIDE, (units // _LINE_FLOATS + 1 | 1) * _LINE_FLOATS), np.float32)
    for first in range(0, len(left), SIDE):
        bits[:] = 0
        for k in range(min(SIDE, len(left) - first)):
            for i in range(units):
                block[k, i] = value = left[first + k, i]
                bits[i] |= np.uint64(value != 0) << np.uint64(k)
        panels = _in_strips(right[first : first + SIDE])
        for strip in range(strips):
            panel = panels[strip].ctypes.data
            for i in range(units):
                own, factors = sums[strip, i].ctypes.data, block.ctypes.data + 4 * i
                _add_rows(bits[i], factors, block.strides[0], panel, own, own)
    for i in range(units):
        for strip in range(strips):
            for j in range(SIDE):
                out[i, strip * SIDE + j] = sums[strip, i, j]
