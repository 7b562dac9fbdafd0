"""How one file is laid out: its separator, its header if any, and where its rows start."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple, Protocol
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from hpcrec.comm.world import World
from hpcrec.data.clicks.parquet import is_parquet, reading
from hpcrec.data.raw.text.blocks import MAX_LINE_BYTES, NOT_TEXT, read_blocks, too_long
from hpcrec.errors import InputError

MAX_COLUMNS = 4096
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)

_SEPARATORS = "\t,;|"
_HEAD_LINES, _HEAD_BYTES = 100, 1 << 20
_MAX_TITLE_LINES, _MAX_TITLE_CELLS = 20, 5
_SPARK_NULL = "__HIVE_DEFAULT_PARTITION__"

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


class Line(NamedTuple):
    """One of a file's first lines that are not blank. Parquet's column names are line 0."""

    path: Path
    number: int
    offset: int
    separator: str  # Empty for Parquet.
    cells: list[str]

    @property
    def where(self) -> str:
        return f"{self.path}, line {self.number}" if self.separator else str(self.path)

    @property
    def is_title(self) -> bool:
        """A cut-off row must not pass for one, so a title starts with text."""
        filled = [cell for cell in self.cells if cell.strip()]
        short = bool(self.separator) and len(filled) <= _MAX_TITLE_CELLS
        return short and not NUMBER.fullmatch(filled[0].split()[0])


class Found(NamedTuple):
    first: Line  # The header, or else the first row.
    is_header: bool
    width: int
    places: tuple[int | None, ...]  # Of the wanted columns. None for an absent, optional one.
    names: tuple[str, ...]  # Of all columns; empty where unknown.
    ends_in_separator: bool = False  # Then the last of `width` columns is always empty.


class Finder(Protocol):
    def named(self, header: Line) -> tuple[int | None, ...] | None:
        """Where the wanted columns are. None if this line is no header with their names."""

    def unnamed(self, head: list[Line]) -> Found | None:
        """For a file with no such header: finds them by position, or says what is wrong."""


@dataclass(frozen=True)
class Layout:
    path: Path
    separator: str  # Empty for Parquet.
    width: int
    places: tuple[int | None, ...]  # Those from `width` up are the constants.
    names: tuple[str, ...]
    header: tuple[str, ...] | None
    start: int  # The offset of the header, or else of the first row.
    first_line: int
    ends_in_separator: bool
    last_length: int | None  # Of the last column's cells, if the first rows agree on one.
    constants: tuple[str, ...]  # What Spark moves from the rows into folder names like day=3.
    group_rows: tuple[int, ...]  # Of Parquet.


def find_layouts(
    paths: Sequence[Path], finder: Finder, given: Sequence[Path], world: World
) -> list[Layout]:
    """Collective. Only a file within a folder may be empty, as Spark's parts can be."""
    layouts = world.share(partial(find_layout, finder=finder), paths)
    for path, layout in zip(paths, layouts, strict=True):
        if layout is None and (path in given or not any(layouts)):
            raise InputError(f"{path} has no rows. Check that it was copied whole.")
    return list(filter(None, layouts))


def find_layout(path: Path, finder: Finder) -> Layout | None:
    """None for a file with no rows."""
    head, group_rows = _parquet_head(path) if is_parquet(path) else (_text_head(path), ())
    partitions = dict(_partitions(path))
    found = _find_named(head, finder, partitions) or (finder.unnamed(head) if head else None)
    if found is None or (found.is_header and found.first.number == head[-1].number):
        return None
    first, width = found.first, found.width
    rows = [line.cells for line in head[:-1] if line.number >= first.number + found.is_header]
    if found.is_header and len(rows) > 1 and all(len(cells) == width + 1 for cells in rows):
        raise InputError(
            f"{first.where}: the header has {width} names, and the rows have {width + 1} columns. "
            "Add the missing name: at the start for R's row names, or at the end if the rows end "
            "in a separator."
        )
    lengths = [len(cells[-1]) for cells in rows if len(cells) == width and cells[-1]]
    return Layout(
        path,
        first.separator,
        width,
        found.places,
        found.names,
        tuple(first.cells[:width]) if found.is_header else None,
        first.offset,
        first.number,
        found.ends_in_separator,
        lengths[0] if len(set(lengths)) == 1 else None,
        tuple(partitions[name] for name in found.names[width:]),
        group_rows,
    )


def below_titles(head: list[Line]) -> list[Line]:
    first = next((i for i, line in enumerate(head) if not line.is_title), len(head))
    if first > _MAX_TITLE_LINES:
        raise InputError(
            f"{head[0].where}: no table starts here. Separate the columns by tabs, commas or "
            "semicolons."
        )
    return head[first:]


def _find_named(head: list[Line], finder: Finder, partitions: dict[str, str]) -> Found | None:
    for line in head[: _MAX_TITLE_LINES + 1]:
        names = [*line.cells, *(name for name in partitions if name not in line.cells)]
        if (places := finder.named(line._replace(cells=names))) is not None:
            return Found(line, True, len(line.cells), places, tuple(names))
        if not line.is_title:
            break
    return None


def _partitions(path: Path) -> Iterator[tuple[str, str]]:
    """Only of the folders right above the file: a higher one like seed=1 is no part of a table."""
    for folder in [*takewhile(lambda name: "=" in name, reversed(path.parts[:-1]))][::-1]:
        name, _, value = map(unquote, folder.partition("="))
        yield name, "" if value == _SPARK_NULL else value


def _text_head(path: Path) -> list[Line]:
    head: list[Line] = []
    number = size = 0
    for block in read_blocks(path, 1 << 16):
        offset = block.offset
        for data in block.data.splitlines(keepends=True):
            number += 1
            if len(data.rstrip(b"\r\n")) > MAX_LINE_BYTES:
                raise too_long(path, number)
            text = data.decode("utf-8-sig", "replace").rstrip("\r\n")
            if not head and ("\0" in text or text.startswith(("\ufffd", "\x1f\ufffd"))):
                raise InputError(f"{path}, line {number}: {NOT_TEXT}")
            line = Line(path, number, offset, *_split(text))
            offset += len(data)
            if any(map(str.strip, line.cells)):
                head.append(_within_limit(line))
                size += len(data)
            if len(head) == _HEAD_LINES or (
                size > _HEAD_BYTES and len(head) > _MAX_TITLE_LINES + 1
            ):
                return head
    return head


def _split(text: str) -> tuple[str, list[str]]:
    """By the separator that is most common outside quotes and lists. Tabs are in no value."""
    bare = re.sub(r'"[^"]*"|\[[^\[\]]*\]', "", text)
    separator = "\t" if "\t" in bare.strip() else max(_SEPARATORS, key=bare.count)
    cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    return separator, [cell.strip(" ") for cell in cells]


def _parquet_head(path: Path) -> tuple[list[Line], tuple[int, ...]]:
    with reading(path), pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        groups = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
        if not sum(groups):
            return [], ()
        head = [_within_limit(Line(path, 0, 0, "", file.schema_arrow.names))]
        for batch in islice(file.iter_batches(_HEAD_LINES, use_threads=False), 1):
            columns = [_as_text(column) for column in batch.columns]
            for number, cells in enumerate(zip(*columns, strict=True), 1):
                head.append(Line(path, number, 0, "", list(cells)))
    return head, tuple(groups)


def _as_text(column: pa.Array) -> list[str]:
    """Enough to tell labels from ids."""
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return ["?"] * len(column)
    return ["" if value is None else str(value) for value in column.to_pylist()]


def _within_limit(line: Line) -> Line:
    if len(line.cells) > MAX_COLUMNS:
        raise InputError(
            f"{line.where}: {len(line.cells):,} columns, over the limit of {MAX_COLUMNS:,}. "
            "Drop those that are not features."
        )
    return line
