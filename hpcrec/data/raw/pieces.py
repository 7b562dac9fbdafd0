"""Files cut into pieces that ranks can read side by side, and a piece as blocks of raw columns."""

import dataclasses
import functools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hpcrec.arrays import Array
from hpcrec.data.clicks.parquet import reading
from hpcrec.data.raw.text import blocks, sequences
from hpcrec.data.raw.text.cells import Cells
from hpcrec.data.raw.text.layout import Layout
from hpcrec.data.raw.text.lines import Lines, split_lines

Column: TypeAlias = Cells | pa.Array

_EXPANSION = 4  # About how much larger Parquet and compressed files are as plain text.
_HASH_LENGTH = 8
_SAMPLED_ROWS = 64


@dataclass(frozen=True)
class Piece:
    """Positions are bytes of text, or rows of Parquet. A line belongs to where it starts."""

    layout: Layout
    start: int
    end: int | None  # None for a compressed file, which cannot be cut.
    stored_bytes: int


@dataclass(frozen=True)
class RawBlock:
    """Lines count from 0 within the block. A row of Parquet is a line."""

    columns: list[Column | None]  # As the layout's places.
    row_lines: Array
    faults: dict[int, str]  # By line. Such a line may be among the rows too.
    line_count: int
    text_of: Callable[[int], str]
    where: Callable[[int], str]  # Slow.
    end: int = 0  # The position to go on from.
    done: float = 1.0  # The share of the piece.

    @staticmethod
    def of(columns: list[pa.Array | None], rows: int, where: Callable[[int], str]) -> "RawBlock":
        def text_of(row: int) -> str:
            cells = [column[row].as_py() for column in columns if column is not None]
            return json.dumps(cells, default=str, ensure_ascii=False)

        return RawBlock([*columns], np.arange(rows), {}, rows, text_of, where)


def text_bytes(layout: Layout) -> int:
    """About how large the file is as plain text."""
    is_plain = layout.separator and not blocks.is_compressed(layout.path)
    return layout.path.stat().st_size * (1 if is_plain else _EXPANSION)


def cut_into_pieces(layout: Layout, piece_bytes: int) -> list[Piece]:
    size, count = layout.path.stat().st_size, -(-text_bytes(layout) // piece_bytes)
    if not layout.separator:
        borders = [0, *accumulate(layout.group_rows)]
        marks = np.searchsorted(borders, np.linspace(0, borders[-1], count + 1))
        cuts = sorted({borders[mark] for mark in marks})
    elif blocks.is_compressed(layout.path):
        return [Piece(layout, layout.start, None, size)]
    else:
        cuts = sorted({layout.start + (size - layout.start) * i // count for i in range(count + 1)})
    return [Piece(layout, a, b, size * (b - a) // cuts[-1] + 1) for a, b in pairwise(cuts)]


def read_piece(piece: Piece, block_bytes: int, start: int | None = None) -> Iterator[RawBlock]:
    """`start` is the end of an earlier block."""
    return (_read_text if piece.layout.separator else _read_parquet)(piece, block_bytes, start)


def _read_text(piece: Piece, block_bytes: int, start: int | None) -> Iterator[RawBlock]:
    layout, path = piece.layout, piece.layout.path
    if start is None:
        is_first = piece.start == layout.start
        start = piece.start if is_first else blocks.next_line_start(path, piece.start)
    end = piece.end and blocks.next_line_start(path, piece.end)
    for block in blocks.read_blocks(path, block_bytes, start, end):
        position = block.offset + len(block.data)
        done = (position - piece.start if end else block.stored) / piece.stored_bytes
        yield _text_block(block, layout, position, min(done, 1))


def _text_block(block: blocks.Block, layout: Layout, end: int, done: float) -> RawBlock:
    path, last = layout.path, layout.width - 1
    places = tuple(place for place in layout.places if place is not None and place <= last)
    if layout.separator == sequences.SEPARATOR:
        lines = sequences.split_events(block.data, (*places, last))
    else:
        lines = split_lines(block.data, layout.separator, layout.width, (*places, last))
    if lines.longest[0] > blocks.MAX_LINE_BYTES:
        raise blocks.too_long(path, blocks.line_at(path, block.offset) + lines.longest[1])
    if layout.header is not None:
        lines = _without_headers(lines, [layout.header[place] for place in (*places, last)])
    ending = lines.columns[-1]
    if layout.ends_in_separator:
        for line in lines.row_lines[ending.starts < ending.ends].tolist():
            lines.faults[line] = f"{layout.width} columns, one more than other rows. Mend the line."
    elif last in places and not block.data.endswith((b"\n", b"\r")):
        _check_last_value(lines, layout)
    by_place: dict[int | None, Column] = dict(zip(places, lines.columns, strict=False))
    texts = functools.cache(block.data.splitlines)
    return RawBlock(
        _in_place(by_place, layout, len(lines.row_lines)),
        lines.row_lines,
        lines.faults,
        lines.total,
        lambda line: texts()[line].decode(errors="backslashreplace"),
        lambda line: f"{path}, line {blocks.line_at(path, block.offset) + line}",
        end,
        done,
    )


def _without_headers(lines: Lines, names: list[str]) -> Lines:
    """Joined files have one in their middle too."""
    rows = np.arange(len(lines.row_lines))
    for cells, name in zip(lines.columns, names, strict=True):
        rows = rows[cells.ends[rows] - cells.starts[rows] == len(word := name.encode())]
        for i, byte in enumerate(word if len(rows) else b""):
            rows = rows[cells.data[cells.starts[rows] + i] | 32 == byte | 32]
        if not len(rows):
            return lines
    kept = np.delete(np.arange(len(lines.row_lines)), rows)
    columns = [cells.take(kept) for cells in lines.columns]
    return lines._replace(columns=columns, row_lines=lines.row_lines[kept])


def _check_last_value(lines: Lines, layout: Layout) -> None:
    """A file cut within its very last hash still has the right number of columns."""
    if layout.last_length == _HASH_LENGTH and lines.row_lines[-1:].tolist() == [lines.total - 1]:
        value = lines.columns[-1].text(-1)
        if re.fullmatch(f"[0-9a-fA-F]{{1,{_HASH_LENGTH - 1}}}", value):
            lines.faults[lines.total - 1] = (
                f"the file is truncated within the value {value!r}. Copy it again, or add a line "
                "end if the value is whole."
            )


def _read_parquet(piece: Piece, block_bytes: int, start: int | None) -> Iterator[RawBlock]:
    layout, path, end = piece.layout, piece.layout.path, piece.end or 0
    start = piece.start if start is None else start
    borders = [0, *accumulate(layout.group_rows)]
    groups = [i for i, (a, b) in enumerate(pairwise(borders)) if b > max(a, start) and a < end]
    places = sorted(
        {place for place in layout.places if place is not None and place < layout.width}
    )
    with reading(path), pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        names = [*map(file.schema_arrow.names.__getitem__, places)]
        for group in groups:
            position = borders[group]
            rows = max(1, block_bytes // _decoded_row_bytes(file, group, names))
            for batch in file.iter_batches(rows, [group], names, use_threads=False):
                first, position = max(position, start), position + len(batch)
                if position > first:
                    batch = batch.slice(len(batch) - (position - first))
                    by_place = {
                        place: batch[name] for place, name in zip(places, names, strict=True)
                    }
                    columns = _in_place(by_place, layout, len(batch))
                    block = RawBlock.of(columns, len(batch), functools.partial(_row, path, first))
                    done = (position - piece.start) / (end - piece.start)
                    yield dataclasses.replace(block, end=position, done=done)


def _decoded_row_bytes(file: pq.ParquetFile, group: int, names: list[str]) -> int:
    """Dictionaries and runs make the stored size no guide, so the first rows are decoded too."""
    metadata = file.metadata.row_group(group)
    values = sum(metadata.column(i).num_values for i in range(metadata.num_columns))
    by_metadata = (metadata.total_byte_size + 8 * values) // metadata.num_rows
    first = next(file.iter_batches(_SAMPLED_ROWS, [group], names, use_threads=False))
    decoded = (
        c.dictionary_decode() if pa.types.is_dictionary(c.type) else c for c in first.columns
    )
    return max(by_metadata, sum(column.nbytes for column in decoded) // len(first)) + 1


def _row(path: Path, first: int, row: int) -> str:
    return f"{path}, row {first + row + 1}"


def _in_place(by_place: dict[Any, Column], layout: Layout, rows: int) -> list[Column | None]:
    for place, value in enumerate(layout.constants, layout.width):
        if place in layout.places:
            by_place[place] = pa.repeat(value, rows)
    return [by_place.get(place) for place in layout.places]
