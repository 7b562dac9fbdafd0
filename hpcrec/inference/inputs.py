"""The input of `predict` as units of work, which are the same on any number of ranks."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hpcrec.comm.world import World
from hpcrec.data.raw.blocks import is_compressed
from hpcrec.data.raw.cells import Cells
from hpcrec.data.raw.layout import Finder, Layout, Line, find_layout
from hpcrec.data.raw.own_tables import matching
from hpcrec.data.raw.pieces import Column, Piece, RawBlock, cut_into_pieces, read_piece
from hpcrec.errors import InputError

_BLOCK_BYTES = 1 << 20
_TABLE_ROWS, _HEAD_ROWS = 1 << 13, 100
_THE_TABLE = Path("the table")


class Unit(NamedTuple):
    blocks: Callable[[], Iterable[RawBlock]]  # The model's columns, and then the kept ones.
    places: tuple[int | None, ...] | None  # Of the columns, if the file does not name them.


@dataclass(frozen=True)
class Source:
    units: Callable[[], Iterator[Unit]]
    kept: pa.Schema
    header_lines: int = 0

    def kept_columns(self, block: RawBlock) -> dict[str, pa.Array]:
        columns = block.columns[len(block.columns) - len(self.kept) :]
        return {
            field.name: _as(field.type, column, block)
            for field, column in zip(self.kept, columns, strict=True)
        }


def of_files(
    paths: list[Path], given: Sequence[Path], finder: Finder, keep: Sequence[str], world: World
) -> Source:
    """Collective. A kept column has its own type if all files agree on one, and else is text."""
    found = world.share(partial(_layout, finder=finder, keep=keep), paths)
    for path, one in zip(paths, found, strict=True):
        if one is None and (path in given or not any(found)):
            raise InputError(f"{path} has no rows. Check that it was copied whole.")
    layouts, types = zip(*filter(None, found), strict=True)
    kinds = (own[0] if len(set(own)) == 1 else pa.string() for own in zip(*types, strict=True))
    headers = sum(bool(layout.separator and layout.header) for layout in layouts)
    return Source(partial(_units, layouts), pa.schema(zip(keep, kinds, strict=True)), headers)


def of_table(table: pa.Table, finder: Finder, keep: Sequence[str]) -> Source:
    head = [Line(_THE_TABLE, 0, 0, "", table.column_names)]
    names, places = tuple(table.column_names), finder.named(head[0])
    if places is None:
        first = (column[:_HEAD_ROWS].to_pylist() for column in table.columns)
        for number, cells in enumerate(zip_longest(*first), 1):
            texts = ["" if cell is None else str(cell) for cell in cells]
            head.append(Line(_THE_TABLE, number, 0, "", texts))
        found = finder.unnamed(head)
        assert found is not None
        places = found.places
    kept = [_place(name, names, _THE_TABLE) for name in keep]

    def blocks(start: int) -> list[RawBlock]:
        part = table.slice(start, _TABLE_ROWS)
        columns = [None if p is None else part[p].combine_chunks() for p in (*places, *kept)]
        return [RawBlock.of(columns, len(part), lambda row: f"the table, row {start + row + 1}")]

    starts = range(0, len(table), _TABLE_ROWS)
    kinds = (_plain(table[place].type) for place in kept)
    schema = pa.schema(zip(keep, kinds, strict=True))
    return Source(lambda: (Unit(partial(blocks, start), None) for start in starts), schema)


def _layout(
    path: Path, finder: Finder, keep: Sequence[str]
) -> tuple[Layout, list[pa.DataType]] | None:
    if (layout := find_layout(path, finder)) is None:
        return None
    kept = [_place(name, layout.names, path) for name in keep]
    stored = [] if layout.separator or not kept else pq.read_schema(path).types
    types = [_plain(stored[place]) if place < len(stored) else pa.string() for place in kept]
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
        if layout.separator and not is_compressed(layout.path):
            for start in range(layout.start, size, _BLOCK_BYTES):
                piece = Piece(layout, start, min(start + _BLOCK_BYTES, size), _BLOCK_BYTES)
                yield Unit(partial(read_piece, piece, 2 * _BLOCK_BYTES), places)
        else:
            for piece in cut_into_pieces(layout, 1 << 62):
                for block in read_piece(piece, _BLOCK_BYTES):
                    yield Unit([block].copy, places)


def _plain(kind: pa.DataType) -> pa.DataType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.string() if pa.types.is_large_string(kind) else kind


def _as(kind: pa.DataType, column: Column | None, block: RawBlock) -> pa.Array:
    assert column is not None
    if isinstance(column, Cells):
        # A line that is not UTF-8 is a fault, and will be left out.
        text = column.to_arrow()
        column = pc.if_else(column.starts < column.ends, text, pa.scalar(None, text.type))
    try:
        return column.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"{block.where(0)}: a column in --keep holds {column.type}, and other files hold "
            "something else there. Score these files apart."
        ) from error
