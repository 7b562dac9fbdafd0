"""The device code of the dense layers' Triton kernels. All arithmetic is in float32.

Loops of unknown length use `while`: the interpreter cannot run a `range` of them with numpy 2.4.
"""

import triton.language as tl

from hpcrec.jit.triton_launch import jit


@jit()
def stage_weights(
    staged: tl.tensor, parameters: tl.tensor, PLACES: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """Copies each parameter to its place: (offset, cells, columns, row stride)."""
    cells = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    for i in tl.static_range(len(parameters)):
        if tl.program_id(0) * BLOCK < PLACES[i][1]:
            live = cells < PLACES[i][1]
            placed = PLACES[i][0] + _spread(cells, PLACES[i][2], PLACES[i][3])
            tl.store(staged + placed, tl.load(parameters[i] + cells, live), live)


@jit()
def add_gradients(
    products: tl.tensor,
    partial_sums: tl.tensor,
    matrices: tl.tensor,
    vectors: tl.tensor,
    PLACES: tl.constexpr,
    SPANS: tl.constexpr,
    PARTS: tl.constexpr,
    BLOCK: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    """Adds its place in `products` to each matrix, and its partial sums to each vector.

    A span is (offset, columns) and has `PARTS` rows.
    """
    cells = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    for i in tl.static_range(len(matrices)):
        if tl.program_id(0) * BLOCK < PLACES[i][1]:
            live = cells < PLACES[i][1]
            placed = PLACES[i][0] + _spread(cells, PLACES[i][2], PLACES[i][3])
            product = tl.load(products + placed, live).to(tl.float32)
            tl.store(matrices[i] + cells, tl.load(matrices[i] + cells, live) + product, live)
    columns = tl.program_id(0) * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)
    for i in tl.static_range(len(vectors)):
        if tl.program_id(0) * BLOCK_COLUMNS < SPANS[i][1]:
            wanted = columns < SPANS[i][1]
            parts = partial_sums + SPANS[i][0] + tl.arange(0, PARTS)[:, None] * SPANS[i][1]
            total = tl.sum(tl.load(parts + columns[None, :], wanted[None, :], 0), 0)
            tl.store(vectors[i] + columns, tl.load(vectors[i] + columns, wanted) + total, wanted)


@jit()
def _spread(cells: tl.tensor, COLUMNS: tl.constexpr, STRIDE: tl.constexpr) -> tl.tensor:
    return cells + cells // COLUMNS * (STRIDE - COLUMNS)


@jit("batch")
def head(
    logits: tl.tensor,
    hidden: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    batch: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    """A linear layer with one output."""
    samples = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    total = tl.full((BLOCK_ROWS, BLOCK_COLUMNS), 0, tl.float32)
    for first in range(0, WIDTH, BLOCK_COLUMNS):
        columns = first + tl.arange(0, BLOCK_COLUMNS)[None, :]
        values = tl.load(
            hidden + samples * WIDTH + columns, (samples < batch) & (columns < WIDTH), 0
        )
        total += values.to(tl.float32) * tl.load(weight + columns, columns < WIDTH, 0)
    tl.store(logits + samples, tl.sum(total, 1)[:, None] + tl.load(bias), samples < batch)


@jit("batch")
def relu_backward(
    masked: tl.tensor,
    upstream: tl.tensor,
    outputs: tl.tensor,
    partial_sums: tl.tensor,
    head_weight: tl.tensor,
    batch: tl.tensor,
    WIDTH: tl.constexpr,
    PARTS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    """Masks `upstream`, and sums the bias's gradient over each of `PARTS` parts of the batch.

    With `head_weight`, `upstream` is the gradient of the logits. The partial sums for the head's
    weight and bias then follow those of this layer's bias.
    """
    part, strip = tl.program_id(0) % PARTS, tl.program_id(0) // PARTS
    columns = strip * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)[None, :]
    wanted = columns < WIDTH
    for_bias = tl.full((BLOCK_ROWS, BLOCK_COLUMNS), 0, tl.float32)
    for_head, for_head_bias = for_bias, tl.full((BLOCK_ROWS, 1), 0, tl.float32)
    first = part * BLOCK_ROWS
    while first < batch:
        samples = first.to(tl.int64) + tl.arange(0, BLOCK_ROWS)[:, None]
        cells, live = samples * WIDTH + columns, (samples < batch) & wanted
        output = tl.load(outputs + cells, live, 0).to(tl.float32)
        if head_weight is None:
            gradient = tl.load(upstream + cells, live, 0).to(tl.float32)
        else:
            of_logits = tl.load(upstream + samples, samples < batch, 0)
            gradient = of_logits * tl.load(head_weight + columns, wanted, 0)
            for_head += of_logits * output
            for_head_bias += of_logits
        gradient = tl.where(output <= 0, 0.0, gradient)
        tl.store(masked + cells, gradient, live)
        for_bias += gradient
        first += PARTS * BLOCK_ROWS
    own = partial_sums + part * WIDTH + columns
    tl.store(own, tl.sum(for_bias, 0)[None, :], wanted)
    if head_weight is not None:
        tl.store(own + PARTS * WIDTH, tl.sum(for_head, 0)[None, :], wanted)
        tl.store(partial_sums + 2 * PARTS * WIDTH + part, tl.sum(for_head_bias), strip == 0)


@jit("logits", "labels", "batch")
def click_loss(
    loss: tl.tensor,
    slopes: tl.tensor,
    logits: tl.tensor,
    labels: tl.tensor,
    batch: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """The summed cross entropy and its gradient, in one program."""
    total, first = tl.full((BLOCK,), 0, tl.float32), 0
    while first < batch:
        samples = first + tl.arange(0, BLOCK)
        live = samples < batch
        logit, label = tl.load(logits + samples, live, 0), tl.load(labels + samples, live, 0)
        odds = tl.exp(-tl.abs(logit))  # Of the less likely outcome.
        own = tl.maximum(logit, 0.0) - logit * label + tl.log(1 + odds)
        total += tl.where(live, own, 0.0)
        tl.store(slopes + samples, tl.where(logit < 0, odds, 1.0) / (1 + odds) - label, live)
        first += BLOCK
    tl.store(loss, tl.sum(total))


@jit("batch")
def interact(
    out: tl.tensor,
    dense: tl.tensor,
    embedded: tl.tensor,
    batch: tl.tensor,
    dense_stride: tl.tensor,
    out_stride: tl.tensor,
    VECTORS: tl.constexpr,
    DIM: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_SAMPLES: tl.constexpr,
    BLOCK_VECTORS: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
) -> None:
    """A sample's first vector is its dense one. `out` gets that, and then the pairs' products."""
    samples, live = _own_samples(batch, BLOCK_SAMPLES)
    rows = tl.arange(0, BLOCK_VECTORS)[None, :, None]
    others = tl.arange(0, BLOCK_VECTORS)[None, None, :]
    dense += samples * dense_stride
    out += samples * out_stride
    products = tl.full((BLOCK_SAMPLES, BLOCK_VECTORS, BLOCK_VECTORS), 0, tl.float32)
    for first in range(0, DIM, BLOCK_DIM):
        columns = first + tl.arange(0, BLOCK_DIM)[None, None, :]
        wanted = live & (columns < DIM)
        own = tl.load(dense + columns, wanted, 0)
        cells, sparse = _sparse_cells(samples, rows, columns, wanted, VECTORS, DIM)
        vectors = tl.where(rows == 0, own.to(tl.float32), tl.load(embedded + cells, sparse, 0))
        products += _multiply(vectors, vectors, True, PRECISION)
        tl.store(out + columns, own, wanted)
    pairs = live & (rows < others) & (others < VECTORS)
    tl.store(out + DIM + _pair(rows, others, VECTORS), products, pairs)


@jit("batch")
def interact_backward(
    dense_gradient: tl.tensor,
    embedded_gradient: tl.tensor,
    upstream: tl.tensor,
    dense: tl.tensor,
    embedded: tl.tensor,
    batch: tl.tensor,
    dense_stride: tl.tensor,
    upstream_stride: tl.tensor,
    VECTORS: tl.constexpr,
    DIM: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_SAMPLES: tl.constexpr,
    BLOCK_VECTORS: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
) -> None:
    """The pairs' gradients form a symmetric matrix, which multiplies the vectors."""
    samples, live = _own_samples(batch, BLOCK_SAMPLES)
    rows = tl.arange(0, BLOCK_VECTORS)[None, :, None]
    others = tl.arange(0, BLOCK_VECTORS)[None, None, :]
    dense += samples * dense_stride
    upstream += samples * upstream_stride
    low, high = tl.minimum(rows, others), tl.maximum(rows, others)
    pairs = live & (low < high) & (high < VECTORS)
    weights = tl.load(upstream + DIM + _pair(low, high, VECTORS), pairs, 0).to(tl.float32)
    for first in range(0, DIM, BLOCK_DIM):
        columns = first + tl.arange(0, BLOCK_DIM)[None, None, :]
        wanted = live & (columns < DIM)
        own = tl.load(dense + columns, wanted, 0)
        cells, sparse = _sparse_cells(samples, rows, columns, wanted, VECTORS, DIM)
        vectors = tl.where(rows == 0, own.to(tl.float32), tl.load(embedded + cells, sparse, 0))
        gradients = _multiply(weights, vectors, False, PRECISION)
        tl.store(embedded_gradient + cells, gradients, sparse)
        gradients += tl.load(upstream + columns, wanted, 0).to(tl.float32)
        tl.store(dense_gradient + (samples + rows) * DIM + columns, gradients, wanted & (rows == 0))


@jit()
def _own_samples(batch: tl.tensor, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    samples = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None, None]
    return samples, samples < batch


@jit()
def _sparse_cells(
    samples: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    wanted: tl.tensor,
    VECTORS: tl.constexpr,
    DIM: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Where the vectors after the first lie in `embedded`, and which of the block's do."""
    cells = (samples * (VECTORS - 1) + rows - 1) * DIM + columns
    return cells, wanted & (rows > 0) & (rows < VECTORS)


@jit()
def _pair(low: tl.tensor, high: tl.tensor, VECTORS: tl.constexpr) -> tl.tensor:
    """Its number in the upper triangle, row by row."""
    return low * (2 * VECTORS - low - 1) // 2 + high - low - 1


@jit()
def _multiply(
    left: tl.tensor, right: tl.tensor, TRANSPOSED: tl.constexpr, PRECISION: tl.constexpr
) -> tl.tensor:
    """Sample by sample. A GPU's block has one, and so a product of plain matrices."""
    if left.shape[0] == 1:
        matrix = tl.reshape(right, (right.shape[1], right.shape[2]))
        if TRANSPOSED:
            matrix = tl.trans(matrix)
        flat = tl.reshape(left, (left.shape[1], left.shape[2]))
        product = tl.dot(flat, matrix, input_precision=PRECISION)[None, :, :]
    else:
        if TRANSPOSED:
            right = tl.trans(right, (0, 2, 1))
        product = tl.dot(left, right, input_precision=PRECISION)
    return product
