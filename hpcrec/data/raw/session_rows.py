"""A block of a session log as clicks, with its faulty rows set aside."""

import dataclasses
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcrec.arrays import Array
from hpcrec.data.raw.columns import BlockReader
from hpcrec.data.raw.dense import scale
from hpcrec.data.raw.own_tables import NameFinder
from hpcrec.data.raw.pieces import Column, RawBlock
from hpcrec.data.raw.text.cells import Cells, Spelling, string_buffers
from hpcrec.data.raw.text.layout import Finder
from hpcrec.data.raw.text.sequences import SequenceFinder
from hpcrec.data.raw.text.times import NO_TIME, parse_times, stored_times, why_no_time
from hpcrec.data.raw.yoochoose import YoochooseFinder
from hpcrec.data.sessions.features import DAY, Clicks
from hpcrec.data.sessions.manifest import SessionFields
from hpcrec.errors import InputError
from hpcrec.jit import kernel
from hpcrec.jit.hashing import mix

_SESSION, _TIME, _ITEM = range(3)
_FEW = 0.01  # More unread times than this are a spelling, and no damage.
_MISSING = (
    ", which means missing, and every click needs one. Mend or remove the row, or say in "
    "--missing-values what means missing."
)


def finder_of(fields: SessionFields) -> Finder:
    """Finds the fields' `columns`."""
    if fields.source == "sequences":
        return SequenceFinder()
    return YoochooseFinder() if fields.source == "yoochoose" else NameFinder(fields.columns)


def read_clicks(block: RawBlock, fields: SessionFields) -> tuple[Clicks, dict[int, str]]:
    """The block starts with the fields' columns. Also gives the faults, by line."""
    rows, names = len(block.row_lines), list(fields.columns)
    columns = [pa.nulls(rows, pa.string()) if c is None else c for c in block.columns]
    refuse_lists(block, fields)
    spelling = Spelling(fields.missing_values, fields.decimal_comma)
    reader = BlockReader(
        dataclasses.replace(block, columns=[*columns]),
        names,
        spelling,
        kinds=fields.kinds_of(names),
    )
    first_dense = _ITEM + 1 + len(fields.categorical)
    sessions, *values = map(reader.values, (_SESSION, *range(_ITEM, first_dense)))
    for index, cells in ((_SESSION, sessions), (_ITEM, values[0])):
        reader.refuse(index, np.flatnonzero(cells.starts == cells.ends), _MISSING)
    times = _times(block, columns[_TIME], fields) if fields.time else np.zeros(rows, np.int64)
    why = partial(why_no_time, time_format=fields.time_format, unit=fields.time_unit)
    unread = np.flatnonzero(times == NO_TIME)
    reader.refuse(_TIME, unread, why, is_class=len(unread) > _FEW * rows + 1)
    if fields.time_offset:
        times = times + _offsets(reader, len(names) - 1, columns[len(names) - 1])
    dense = np.empty((len(fields.dense), rows))
    for index, numbers in enumerate(dense, first_dense):
        numbers[:] = reader.numbers(index)
    texts = [cells.to_arrow() for cells in (sessions, *values)]
    if fields.ignore_case:
        texts[1:] = map(pc.ascii_lower, texts[1:])
    texts = [text.view(pa.large_binary()) for text in texts]
    clicks = Clicks(texts[0], times, texts[1:], scale(dense, fields.dense_transform))
    good = reader.good_rows()
    return clicks if good is None else clicks.take(good), reader.faults


def refuse_lists(block: RawBlock, fields: SessionFields) -> None:
    for name, column in zip(fields.columns, block.columns, strict=False):
        if column is not None and not isinstance(column, Cells) and pa.types.is_nested(column.type):
            raise InputError(
                f"{block.where(0)}: {name} holds {column.type}. Give a log with one click a row; "
                "day folders of encoded lists go to `hpcrec train --dataset-dir` as they are."
            )


def session_keys(sessions: pa.Array, seed: int) -> Array:
    """A hash of each id. The split of a dataset follows from it."""
    offsets, data = string_buffers(sessions)
    return _keys(offsets, np.array(data), seed)


def _times(block: RawBlock, column: Column, fields: SessionFields) -> Array:
    if not isinstance(column, Cells):
        kind = column.type
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return stored_times(column)
        if pa.types.is_temporal(kind) or kind in (pa.float16(), pa.float32()):
            raise InputError(
                f"{block.where(0)}: {fields.time} holds {kind}, which cannot tell a date and a "
                "time. Store it as a timestamp, as text or as 64-bit epoch numbers."
            )
        if pa.types.is_floating(kind):  # Arrow would write 1.4e+12, as a spreadsheet does.
            numbers = column.to_numpy(zero_copy_only=False)
            column = pa.array([np.format_float_positional(n, trim="-") for n in numbers], "string")
        try:
            column = Cells.of(column)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InputError(
                f"{block.where(0)}: {fields.time} holds {kind} that is not text. Store it as a "
                "timestamp, as text or as 64-bit epoch numbers."
            ) from error
    return parse_times(column, fields.time_format, fields.time_unit, fields.day_first)


def _offsets(reader: BlockReader, index: int, column: Column) -> Array:
    """In nanoseconds. A number, whose unit is unknown, counts microseconds, so it only orders."""
    if not isinstance(column, Cells) and pa.types.is_duration(column.type):
        offsets = column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "ns")
    else:
        cells = reader.values(index)
        offsets = 1000 * Spelling((), decimal_comma=False).numbers(cells)
        clocks = np.flatnonzero(np.isinf(offsets))
        dated = pa.array([f"1970-01-01 {cells.text(row)}" for row in clocks.tolist()], pa.string())
        offsets[clocks] = parse_times(Cells.of(dated), None, None)
    good = (offsets >= 0) & (offsets < DAY)
    problem = (
        ", not a time of day or a number from 0 to 86,400,000,000 that orders the clicks. If it is "
        "a whole time, give it alone in --time."
    )
    reader.refuse(index, np.flatnonzero(~good), problem)
    return np.where(good, offsets, 0).round().astype(np.int64)


@kernel
def _keys(offsets: Array, data: Array, seed: int) -> Array:
    keys = np.full(len(offsets) - 1, mix(seed), np.uint64)
    for row in range(len(keys)):
        for at in range(offsets[row], offsets[row + 1]):
            keys[row] = mix(keys[row] ^ np.uint64(data[at]))
    return keys
