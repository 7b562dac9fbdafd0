"""The input of `predict` as units of work, which are the same on any number of ranks."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcrec.comm.world import World
from hpcrec.data.raw.arrow_types import kept_type, plain
from hpcrec.data.raw.columnar import open_columnar
from hpcrec.data.raw.own_tables import matching
from hpcrec.data.raw.pieces import Piece, RawBlock, cut_into_pieces, read_piece, text_bytes
from hpcrec.data.raw.rules import ReadingRules
from hpcrec.data.raw.text import json_lines
from hpcrec.data.raw.text.cells import Cells
from hpcrec.data.raw.text.layout import Finder, Layout, Line, find_layouts
from hpcrec.errors import InputError

_BLOCK_BYTES = 1 << 20
TABLE_ROWS, _HEAD_ROWS = 1 << 13, 100
_THE_TABLE = Path("the table")


class ColumnRequest(Protocol):
    """The columns that a model needs, and those to copy to the output."""

    finder: Finder
    rules: ReadingRules
    keep: tuple[str, ...]
    keep_if_there: tuple[str, ...]


class Unit(NamedTuple):
    blocks: Callable[[], Iterable[RawBlock]]  # The model's columns, and then the kept ones.
    path: Path
    places: tuple[int | None, ...] | None  # Of the columns, if the file does not name them.


@dataclass(frozen=True)
class InputSource:
    units: Callable[[], Iterator[Unit]]
    kept: pa.Schema
    header_lines: int = 0
    text_bytes: int = 0  # About, if it is in files.

    def kept_columns(self, block: RawBlock, faults: dict[int, str]) -> list[pa.Array]:
        """Without the faulty rows."""
        columns = block.columns[len(block.columns) - len(self.kept) :]
        good = ~np.isin(block.row_lines, list(faults))
        pairs = zip(self.kept.types, columns, strict=True)
        return [_as(kind, column, block).filter(pa.array(good)) for kind, column in pairs]


def of_files(
    paths: list[Path], given: Sequence[Path], wanted: ColumnRequest, world: World
) -> InputSource:
    """Collective. A kept column has its own type if all files agree on one, and else is text."""
    found = find_layouts(paths, wanted.finder, given, world, wanted.rules)
    there = (n for n in wanted.keep_if_there if all(matching(n, one.names) for one in found))
    keep = [*there, *wanted.keep]
    layouts, types = zip(*world.share(partial(_with_kept, keep=keep), found), strict=True)
    kinds = (own[0] if len(set(own)) == 1 else pa.string() for own in zip(*types, strict=True))
    return InputSource(
        partial(_units, layouts),
        pa.schema(zip(keep, kinds, strict=True)),
        sum(bool(one.header) for one in layouts if one.separator not in ("", json_lines.SEPARATOR)),
        sum(map(text_bytes, layouts)),
    )


def of_table(
    table: pa.Table,
    faults: dict[int, str],
    wanted: ColumnRequest,
    path: Path = _THE_TABLE,
    rows_before: int = 0,
) -> InputSource:
    """`faults` are of whole columns, by their place. The last two say where the rows are from."""
    head = [Line(path, 0, 0, "", table.column_names)]
    names, places = tuple(table.column_names), wanted.finder.named(head[0])
    if places is None:
        first = (column[:_HEAD_ROWS].to_pylist() for column in table.columns)
        for number, cells in enumerate(zip_longest(*first), 1):
            texts = ["" if cell is None else str(cell) for cell in cells]
            head.append(Line(path, number, 0, "", texts))
        found = wanted.finder.unnamed(head)
        assert found is not None
        places = found.places
    keep = [*(name for name in wanted.keep_if_there if matching(name, names)), *wanted.keep]
    kept = [_place(name, names, path) for name in keep]
    for place in faults.keys() & {*places, *kept}:
        raise InputError(f"the column {names[place]} {faults[place]}")

    def blocks(start: int) -> list[RawBlock]:
        part = table.slice(start, TABLE_ROWS)
        columns = [None if p is None else _joined(part[p]) for p in (*places, *kept)]
        first = rows_before + start + 1
        block = RawBlock.of(columns, len(part), lambda row: f"{path}, row {first + row}")
        return [dataclasses.replace(block, end=start + len(part))]

    starts = range(0, len(table), TABLE_ROWS)
    kinds = (kept_type(table[place].type) for place in kept)
    schema = pa.schema(zip(keep, kinds, strict=True))
    return InputSource(
        lambda: (Unit(partial(blocks, start), path, None) for start in starts), schema
    )


def _with_kept(layout: Layout, keep: Sequence[str]) -> tuple[Layout, list[pa.DataType]]:
    path = layout.path
    kept = [_place(name, layout.names, path) for name in keep]
    stored = []
    if kept and not layout.separator:
        with open_columnar(path) as file:
            stored = file.schema.types
    types = [kept_type(stored[place]) if place < len(stored) else pa.string() for place in kept]
    return dataclasses.replace(layout, places=(*layout.places, *kept)), types


def _place(name: str, names: tuple[str, ...], path: Path) -> int:
    if len(places := matching(name, names)) != 1:
        raise InputError(
            f"{path} has {len(places) or 'no'} columns named {name}. Give --keep some of: "
            f"{', '.join(names[:45])}."
        )
    return places[0]


def _units(layouts: Iterable[Layout]) -> Iterator[Unit]:
    """Plain text is read only by whoever scores it. Every rank reads through other files."""
    for layout in layouts:
        places, size = None if layout.header else layout.places, layout.path.stat().st_size
        if layout.is_plain_text:
            for start in range(layout.start, size, _BLOCK_BYTES):
                piece = Piece(layout, start, min(start + _BLOCK_BYTES, size), _BLOCK_BYTES)
                yield Unit(partial(read_piece, piece, 2 * _BLOCK_BYTES), layout.path, places)
        else:
            for piece in cut_into_pieces(layout, 1 << 62):
                for block in read_piece(piece, _BLOCK_BYTES):
                    yield Unit([block].copy, layout.path, places)


def _joined(column: pa.ChunkedArray) -> pa.Array:
    if column.num_chunks == 1:
        return column.chunk(0)  # `RawBlock.of` makes it plain.
    return pa.concat_arrays([plain(chunk) for chunk in column.chunks])


def _as(kind: pa.DataType, column: Any, block: RawBlock) -> pa.Array:
    if isinstance(column, Cells):
        text = column.to_arrow()
        column = pc.if_else(column.starts < column.ends, text, pa.scalar(None, text.type))
    elif kind == pa.string() and pa.types.is_list(column.type):
        texts = (one if one is None else json.dumps(one, default=str) for one in column.to_pylist())
        return pa.array(texts, kind)
    try:
        return column.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"{block.where(0)}: a column in --keep holds {column.type}, and other files hold "
            "something else there. Score these files apart."
        ) from error
