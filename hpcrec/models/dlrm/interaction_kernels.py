"""The dot interaction on a CPU, one sample at a time so that its vectors stay in the L1 cache.

Every sum runs in index order, so neither alignment nor a sample's place changes a result.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from hpcrec.jit import kernel
from hpcrec.jit.prefetch import prefetch
from hpcrec.models.layers.fusion import Floats

_intrinsic: Callable[[Callable[..., Any]], Callable[..., None]] = intrinsic

# A tile's sums fill 8 of AVX2's 16 registers, enough to hide the latency of FMA.
_TILE_ROWS, _TILE_COLUMNS = 4, 16
_BLOCK = 8
_LINE_FLOATS = 16
_MATRIX = types.float32[:, ::1]
_INT32 = ir.IntType(32)

# The intrinsics use LLVM's vectors, since its vectorizer keeps no tile in registers.
# They check no bounds.


def _address(context: Any, builder: Any, matrix: Any, row: Any, column: Any, kind: Any) -> Any:
    array = context.make_array(_MATRIX)(context, builder, matrix)
    pointer = cgutils.get_item_pointer(context, builder, _MATRIX, array, [row, column])
    return builder.bitcast(pointer, kind.as_pointer())


def _following(builder: Any, first: Any, count: int) -> list[Any]:
    return [builder.add(first, first.type(i)) for i in range(count)]


def _shuffle(builder: Any, left: Any, right: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_INT32, len(lanes))(lanes))


@_intrinsic
def _multiply_tile(_: Any, left: Any, right: Any, out: Any, row: Any, column: Any) -> Any:
    """Sets the tile of `out` at (row, column) to that of `left @ right`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        left, right, out, row, column = arguments
        address = partial(_address, context, builder)
        vector = ir.VectorType(ir.FloatType(), _TILE_COLUMNS)
        multiply_add = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(vector, [vector] * 3),
            f"llvm.fmuladd.v{vector.count}f32",
        )
        depth = builder.extract_value(context.make_array(_MATRIX)(context, builder, left).shape, 1)
        rows = _following(builder, row, _TILE_ROWS)
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        with cgutils.for_range(builder, depth) as loop:
            terms = builder.load(address(right, loop.index, column, vector), align=4)
            for i, total in zip(rows, sums, strict=True):
                factor = builder.load(address(left, i, loop.index, vector.element))
                factors = builder.insert_element(vector(None), factor, _INT32(0))
                factors = _shuffle(builder, factors, factors, [0] * vector.count)
                added = builder.call(multiply_add, [factors, terms, builder.load(total)])
                builder.store(added, total)
        for i, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), address(out, i, column, vector), align=4)

    return types.void(_MATRIX, _MATRIX, _MATRIX, types.intp, types.intp), generate


@_intrinsic
def _transpose_block(_: Any, source: Any, target: Any, row: Any, column: Any) -> Any:
    """Copies the block of `source` at (row, column) to `target` at (column, row)."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        source, target, row, column = arguments
        address = partial(_address, context, builder)
        vector = ir.VectorType(ir.FloatType(), _BLOCK)
        block = [
            builder.load(address(source, i, column, vector), align=4)
            for i in _following(builder, row, _BLOCK)
        ]
        for bit in (1, 2, 4):  # Each round swaps one bit of the row's and the lane's numbers.
            low = [lane - bit + _BLOCK if lane & bit else lane for lane in range(_BLOCK)]
            high = [lane + bit for lane in low]
            block = [
                _shuffle(builder, block[i & ~bit], block[i | bit], high if i & bit else low)
                for i in range(_BLOCK)
            ]
        for i, values in zip(_following(builder, column, _BLOCK), block, strict=True):
            builder.store(values, address(target, i, row, vector), align=4)

    return types.void(_MATRIX, _MATRIX, types.intp, types.intp), generate


@kernel
def _prefetch_part(array: Floats, sample: int, part: int, parts: int) -> None:
    """Spread between the tiles, loads from memory overlap with the arithmetic."""
    first, size = array[0, 0], array.shape[1] * array.shape[2]
    step = size // (parts * _LINE_FLOATS) + 1
    for line in range(part * step, (part + 1) * step):
        prefetch(first, sample * size + line * _LINE_FLOATS)


@kernel
def _round_up(size: int, multiple: int) -> int:
    return (size + multiple - 1) // multiple * multiple


@kernel
def _pair_cells(features: int, row_step: int, column_step: int, offset: int) -> NDArray[np.uint32]:
    """Where each pair lies in a flat matrix. Unsigned, which spares numba a test per index."""
    cells = np.empty(features * (features + 1) // 2, np.uint32)
    pair = 0
    for first in range(features):
        for second in range(first + 1, features + 1):
            cells[pair] = first * row_step + second * column_step + offset
            pair += 1
    return cells


@kernel
def interact(dense: Floats, embedded: Floats, out: Floats) -> None:
    batch, features, dim = embedded.shape
    columns, depth = _round_up(features, _TILE_COLUMNS), _round_up(dim, _BLOCK)
    vectors = np.zeros((1 + columns, depth), np.float32)
    sparse = vectors[1:]  # No pair ends with `dense`.
    transposed = np.zeros((depth, columns), np.float32)
    products = np.zeros((columns, columns), np.float32)
    flat_products, cells = products.ravel(), _pair_cells(features, columns, 1, -1)
    for sample in range(batch):
        for i in range(dim):
            out[sample, i] = vectors[0, i] = dense[sample, i]
        for feature in range(features):
            for i in range(dim):
                sparse[feature, i] = embedded[sample, feature, i]
        for row in range(0, features, _BLOCK):
            for column in range(0, dim, _BLOCK):
                _transpose_block(sparse, transposed, row, column)
        strips = _round_up(features, _TILE_ROWS) // _TILE_ROWS
        for strip in range(strips):
            _prefetch_part(embedded, sample + 1, strip, strips)
            row = strip * _TILE_ROWS
            for column in range(row - row % _TILE_COLUMNS, columns, _TILE_COLUMNS):
                _multiply_tile(vectors, transposed, products, row, column)
        for pair in range(len(cells)):
            out[sample, np.uintp(dim + pair)] = flat_products[cells[pair]]


@kernel
def interact_backward(
    dense: Floats,
    embedded: Floats,
    upstream: Floats,
    dense_gradient: Floats,
    embedded_gradient: Floats,
) -> None:
    batch, features, dim = embedded.shape
    count = features + 1
    rows, columns = _round_up(count, _TILE_ROWS), _round_up(dim, _TILE_COLUMNS)
    weights = np.zeros((rows, count), np.float32)
    vectors = np.zeros((count, columns), np.float32)
    gradients = np.zeros((rows, columns), np.float32)
    flat_weights = weights.ravel()
    upper, lower = _pair_cells(features, count, 1, 0), _pair_cells(features, 1, count, 0)
    for sample in range(batch):
        for i in range(dim):
            vectors[0, i] = dense[sample, i]
        for feature in range(features):
            for i in range(dim):
                vectors[np.uintp(feature + 1), i] = embedded[sample, feature, i]
        for pair in range(len(upper)):
            weight = upstream[sample, np.uintp(dim + pair)]
            flat_weights[upper[pair]] = flat_weights[lower[pair]] = weight
        strips = rows // _TILE_ROWS
        for strip in range(strips):
            _prefetch_part(embedded, sample + 1, strip, strips)
            _prefetch_part(embedded_gradient, sample, strip, strips)
            for column in range(0, columns, _TILE_COLUMNS):
                _multiply_tile(weights, vectors, gradients, strip * _TILE_ROWS, column)
        for i in range(dim):
            dense_gradient[sample, i] = upstream[sample, i] + gradients[0, i]
        for feature in range(features):
            for i in range(dim):
                embedded_gradient[sample, feature, i] = gradients[np.uintp(feature + 1), i]
