"""The device code of the Triton row kernels. `triton_kernels` launches it.

Row numbers become int64 before they meet a stride, since tables exceed 2^31 numbers. Loops of
unknown length use `while`, because the interpreter cannot run a `range` of them with numpy 2.4.
"""

import triton.language as tl

from hpcrec.jit.triton_launch import jit


@jit("slots", "places", "count")
def copy_rows(
    table: tl.tensor,
    rows: tl.tensor,
    slots: tl.tensor,
    places: tl.tensor,
    count: tl.tensor,
    table_stride: tl.tensor,
    row_stride: tl.tensor,
    WRITE: tl.constexpr,
    COLUMNS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    """rows = table[slots[places]], or the other way round."""
    items = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    live = items < count
    chosen = items
    if places is not None:
        chosen = tl.load(places + items, live, 0)
    in_table = table + tl.load(slots + chosen, live, 0).to(tl.int64) * table_stride
    in_rows = rows + items * row_stride
    for first in range(0, COLUMNS, BLOCK_COLUMNS):
        columns = first + tl.arange(0, BLOCK_COLUMNS)[None, :]
        cells = live & (columns < COLUMNS)
        if WRITE:
            tl.store(in_table + columns, tl.load(in_rows + columns, cells), cells)
        else:
            tl.store(in_rows + columns, tl.load(in_table + columns, cells), cells)


@jit("slots", "keys", "count", "seed_high", "seed_low", "first_column")
def initialize_rows(
    table: tl.tensor,
    slots: tl.tensor,
    keys: tl.tensor,
    ranges: tl.tensor,
    count: tl.tensor,
    seed_high: tl.tensor,
    seed_low: tl.tensor,
    first_column: tl.tensor,
    ID_BITS: tl.constexpr,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    """As in `first_values`. Must be compiled without fused multiply-adds, which round once."""
    items = tl.program_id(0).to(tl.int64) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    live = items < count
    key = tl.load(keys + items, live, 0)
    step = tl.load(ranges + 2 * (key >> ID_BITS), live, 0) * 2.0**-23
    centre = tl.load(ranges + 2 * (key >> ID_BITS) + 1, live, 0)
    seed = (seed_high.to(tl.int64) << 32) + seed_low.to(tl.int64)
    stream = _mix((key ^ seed).to(tl.uint64))
    row = table + tl.load(slots + items, live, 0).to(tl.int64) * COLUMNS
    for first in range(0, COLUMNS, BLOCK_COLUMNS):
        columns = first + tl.arange(0, BLOCK_COLUMNS)[None, :]
        bits = _mix(stream + (first_column + columns).to(tl.uint64))
        draw = ((bits >> 40).to(tl.int32) - (1 << 23)).to(tl.float32)
        values = tl.where(columns < WIDTH, draw * step + centre, 0.0)
        tl.store(row + columns, values, live & (columns < COLUMNS))


@jit()
def _mix(bits: tl.tensor) -> tl.tensor:
    bits += 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


@jit("order", "starts", "count")
def sum_rows(
    sums: tl.tensor,
    rows: tl.tensor,
    order: tl.tensor,
    starts: tl.tensor,
    count: tl.tensor,
    row_stride: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    LANES: tl.constexpr,
    AT_ONCE: tl.constexpr,
) -> None:
    targets = _own_targets(BLOCK_ROWS)
    columns = tl.arange(0, BLOCK_COLUMNS)[None, :]
    live, wanted = targets < count, columns < WIDTH
    total = _sums(rows + columns, wanted, row_stride, order, starts, targets, live, LANES, AT_ONCE)
    tl.store(sums + targets * WIDTH + columns, total, live & wanted)


@jit("slots", "order", "starts", "count")
def update_rows(
    table: tl.tensor,
    rows: tl.tensor,
    slots: tl.tensor,
    order: tl.tensor,
    starts: tl.tensor,
    count: tl.tensor,
    row_stride: tl.tensor,
    rate: tl.tensor,
    eps: tl.tensor,
    mean_gain: tl.tensor,
    square_gain: tl.tensor,
    kept: tl.tensor,
    OPTIMIZER: tl.constexpr,
    COLUMNS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    LANES: tl.constexpr,
    AT_ONCE: tl.constexpr,
) -> None:
    """`rows` are the gradients. Without `order` there is one for each slot."""
    targets = _own_targets(BLOCK_ROWS)
    columns = tl.arange(0, BLOCK_COLUMNS)[None, :]
    live, wanted = targets < count, columns < WIDTH
    cells = live & wanted
    row = table + tl.load(slots + targets, live, 0).to(tl.int64) * COLUMNS
    weights = tl.load(row + columns, cells, 0)
    if order is None:
        gradient = tl.load(rows + targets * row_stride + columns, cells, 0)
    else:
        gradient = _sums(
            rows + columns, wanted, row_stride, order, starts, targets, live, LANES, AT_ONCE
        )
    state = row + WIDTH
    if OPTIMIZER == "sgd":
        weights -= rate * gradient
    elif OPTIMIZER == "adagrad":
        squares = tl.load(state + columns, cells, 0) + gradient * gradient
        weights -= rate * gradient / (tl.sqrt_rn(squares) + eps)
        tl.store(state + columns, squares, cells)
    elif OPTIMIZER == "rowwise-adagrad":
        square = tl.load(state, live, 0) + tl.sum(gradient * gradient, 1)[:, None] / WIDTH
        weights -= rate / (tl.sqrt_rn(square) + eps) * gradient
        tl.debug_barrier()  # All of a row's threads read the number that one of them replaces.
        tl.store(state, square, live)
    else:
        means = tl.load(state + columns, cells, 0)
        squares = tl.load(state + WIDTH + columns, cells, 0)
        means += (gradient - means) * mean_gain
        squares += (gradient * gradient - squares) * square_gain
        weights = kept * weights - rate * (means / (tl.sqrt_rn(squares) + eps))
        tl.store(state + columns, means, cells)
        tl.store(state + WIDTH + columns, squares, cells)
    tl.store(row + columns, weights, cells)


@jit()
def _own_targets(BLOCK_ROWS: tl.constexpr) -> tl.tensor:
    """Popular targets tend to be neighbours, so neighbours go to different programs."""
    spread = tl.arange(0, BLOCK_ROWS)[:, None].to(tl.int64) * tl.num_programs(0)
    return tl.program_id(0) + spread


@jit()
def _sums(
    first_row: tl.tensor,
    wanted: tl.tensor,
    row_stride: tl.tensor,
    order: tl.tensor,
    starts: tl.tensor,
    targets: tl.tensor,
    live: tl.tensor,
    LANES: tl.constexpr,
    AT_ONCE: tl.constexpr,
) -> tl.tensor:
    """Targets with few items are summed side by side, each in order.

    The others follow one at a time, with their items dealt out to `LANES` partial sums. So the
    order of a target's sum depends on nothing but the number of its own items.
    """
    begins, ends = tl.load(starts + targets, live, 0), tl.load(starts + targets + 1, live, 0)
    popular = ends - begins > LANES
    few = tl.where(popular, 0, ends - begins)
    total = _add_up(first_row, wanted, row_stride, order, begins, few, 1, AT_ONCE)
    lanes = tl.arange(0, LANES)[:, None]
    end = tl.max(tl.where(popular, ends, 0))
    while end > 0:
        this = popular & (ends == end)
        begin = tl.max(tl.where(this, begins, 0))
        shares = (end - begin - lanes + LANES - 1) // LANES
        parts = _add_up(first_row, wanted, row_stride, order, begin + lanes, shares, LANES, AT_ONCE)
        total = tl.where(this, tl.sum(parts, 0)[None, :], total)
        end = tl.max(tl.where(popular & (ends < end), ends, 0))
    return total


@jit()
def _add_up(
    first_row: tl.tensor,
    wanted: tl.tensor,
    row_stride: tl.tensor,
    order: tl.tensor,
    begins: tl.tensor,
    counts: tl.tensor,
    STEP: tl.constexpr,
    AT_ONCE: tl.constexpr,
) -> tl.tensor:
    """Sums `counts` rows from order[begins::STEP]. Unrolled, so that their loads overlap."""
    total = tl.full((begins.shape[0], wanted.shape[1]), 0, tl.float32)
    done, most = 0, tl.max(counts)
    while done < most:
        for ahead in tl.static_range(AT_ONCE):
            more = done + ahead < counts
            items = tl.load(order + begins + (done + ahead) * STEP, more, 0)
            total += tl.load(first_row + items.to(tl.int64) * row_stride, more & wanted, 0)
        done += AT_ONCE
    return total
