"""Files cut into pieces that ranks can read side by side, and a piece as blocks of raw columns."""

import dataclasses
import functools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate, count, pairwise
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.raw.arrow_types import plain, stored_column
from hpcrec.data.raw.columnar import open_columnar
from hpcrec.data.raw.text import blocks, json_lines, quoting, sequences
from hpcrec.data.raw.text.cells import Cells
from hpcrec.data.raw.text.layout import Layout
from hpcrec.data.raw.text.lines import Lines, split_lines

Column: TypeAlias = Cells | pa.Array

_EXPANSION = 4  # About how much larger Parquet and compressed files are as plain text.
_HASH_LENGTH = 8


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
    inner_lines: int = 0  # That continue a row.

    @staticmethod
    def of(columns: list[pa.Array | None], rows: int, where: Callable[[int], str]) -> "RawBlock":
        def text_of(row: int) -> str:
            cells = [cell_of(column, row) for column in columns if column is not None]
            return json.dumps(cells, default=str, ensure_ascii=False)

        return RawBlock(_plain(columns), np.arange(rows), {}, rows, text_of, where)


def cell_of(column: pa.Array, row: int) -> Any:
    """For messages. Python has no time of nanoseconds, and no year over 9999."""
    try:
        return column[row].as_py()
    except (ValueError, OverflowError):
        return f"some {column.type}"


def text_bytes(layout: Layout) -> int:
    """About how large the file is as plain text."""
    return layout.path.stat().st_size * (1 if layout.is_plain_text else _EXPANSION)


def cut_into_pieces(layout: Layout, piece_bytes: int) -> list[Piece]:
    """The last sixteenth of a large file comes in quarters, so that ranks can finish together."""
    size, pieces = layout.path.stat().st_size, -(-text_bytes(layout) // piece_bytes)
    whole, last = 4 * (pieces - pieces // 16), 4 * pieces
    quarters = [*range(0, whole, 4), *range(whole, last + 1)]
    if not layout.separator:
        borders = [0, *accumulate(layout.group_rows)]
        marks = np.searchsorted(borders, [borders[-1] * i / last for i in quarters])
        cuts = sorted({borders[mark] for mark in marks})
    elif not layout.is_plain_text:
        return [Piece(layout, layout.start, None, size)]
    else:
        cuts = sorted({layout.start + (size - layout.start) * i // last for i in quarters})
    return [Piece(layout, a, b, size * (b - a) // cuts[-1] + 1) for a, b in pairwise(cuts)]


def read_piece(piece: Piece, block_bytes: int, start: int | None = None) -> Iterator[RawBlock]:
    """`start` is the end of an earlier block."""
    return (_read_text if piece.layout.separator else _read_columnar)(piece, block_bytes, start)


def _read_text(piece: Piece, block_bytes: int, start: int | None) -> Iterator[RawBlock]:
    layout, path = piece.layout, piece.layout.path
    is_json = layout.separator == json_lines.SEPARATOR
    is_delimited = not is_json and layout.separator != sequences.SEPARATOR
    dialect = layout.dialect if is_delimited else layout.dialect._replace(quotes="none")

    def row_start(offset: int) -> int:
        if offset == layout.start:
            return offset
        return quoting.next_row_start(path, offset, layout.start, dialect, layout.width)

    start = row_start(piece.start) if start is None else start
    end = piece.end and max(start, row_start(piece.end))
    lines = blocks.read_blocks(path, block_bytes, start, end)
    for block, breaks in quoting.whole_rows(lines, dialect, layout.width):
        position = block.offset + len(block.data)
        done = (position - piece.start if end else block.stored) / piece.stored_bytes
        rows = _json_block(block, layout) if is_json else _text_block(block, breaks, layout)
        yield dataclasses.replace(rows, end=position, done=min(done, 1))


def _json_block(block: blocks.Block, layout: Layout) -> RawBlock:
    places, texts = _stored_places(layout), block.data.splitlines()
    columns, row_lines, faults = json_lines.read_objects(texts, [layout.names[p] for p in places])
    return RawBlock(
        _in_place(dict(zip(places, columns, strict=True)), layout, len(row_lines)),
        row_lines,
        faults,
        len(texts),
        lambda line: texts[line].decode(errors="backslashreplace"),
        functools.partial(_line, layout.path, block.offset),
    )


def _text_block(block: blocks.Block, breaks: Array, layout: Layout) -> RawBlock:
    path, last = layout.path, layout.width - 1
    places = tuple(place for place in layout.places if place is not None and place <= last)
    if layout.separator == sequences.SEPARATOR:
        lines = sequences.split_events(block.data, (*places, last))
    else:
        lines = split_lines(block.data, layout.dialect, layout.width, (*places, last), breaks)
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
    if layout.dialect.quotes == "postgres" and b"\\" in block.data:
        lines = lines._replace(columns=[*map(quoting.unescaped, lines.columns)])
    by_place: dict[int | None, Column] = dict(zip(places, lines.columns, strict=False))
    texts, inner = functools.cache(block.data.splitlines), set(lines.inner.tolist())

    def text_of(line: int) -> str:
        end = next(later for later in count(line + 1) if later not in inner)
        return b"\n".join(texts()[line:end]).decode(errors="backslashreplace")

    return RawBlock(
        _in_place(by_place, layout, len(lines.row_lines)),
        lines.row_lines,
        lines.faults,
        lines.total,
        text_of,
        functools.partial(_line, path, block.offset),
        inner_lines=len(inner),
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


def _read_columnar(piece: Piece, block_bytes: int, start: int | None) -> Iterator[RawBlock]:
    layout, path, end = piece.layout, piece.layout.path, piece.end or 0
    start = piece.start if start is None else start
    borders = [0, *accumulate(layout.group_rows)]
    groups = [i for i, (a, b) in enumerate(pairwise(borders)) if b > max(a, start) and a < end]
    places = _stored_places(layout)
    with open_columnar(path) as file:
        names = [*map(file.schema.names.__getitem__, places)]
        for group in groups:
            position = borders[group]
            for batch in file.batches(group, names, block_bytes):
                first, position = max(position, start), position + len(batch)
                if position > first:
                    batch = batch.slice(len(batch) - (position - first))
                    by_place = {
                        place: stored_column(batch, name)
                        for place, name in zip(places, names, strict=True)
                    }
                    columns = _in_place(by_place, layout, len(batch))
                    block = RawBlock.of(columns, len(batch), functools.partial(_row, path, first))
                    done = (position - piece.start) / (end - piece.start)
                    yield dataclasses.replace(block, end=position, done=done)


def _stored_places(layout: Layout) -> list[int]:
    return sorted({place for place in layout.places if place is not None and place < layout.width})


def _plain(columns: list[pa.Array | None]) -> list[Column | None]:
    return [None if column is None else plain(column) for column in columns]


def _line(path: Path, offset: int, line: int) -> str:
    return f"{path}, line {blocks.line_at(path, offset) + line}"


def _row(path: Path, first: int, row: int) -> str:
    return f"{path}, row {first + row + 1}"


def _in_place(by_place: dict[Any, Column], layout: Layout, rows: int) -> list[Column | None]:
    for place, value in enumerate(layout.constants, layout.width):
        if place in layout.places:
            by_place[place] = pa.repeat(value, rows)
    return [by_place.get(place) for place in layout.places]
