"""How one file is laid out: its separator, its header if any, and where its rows start."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple, Protocol
from urllib.parse import unquote

import pyarrow as pa

from hpcrec.comm.world import World
from hpcrec.data.raw.columnar import format_of, open_columnar
from hpcrec.data.raw.rules import WITHOUT_QUOTES, ReadingRules
from hpcrec.data.raw.text import json_lines
from hpcrec.data.raw.text.blocks import MAX_LINE_BYTES, TextLine, first_lines, read_blocks
from hpcrec.data.raw.text.lines import tell_quotes
from hpcrec.data.raw.text.quoting import Dialect
from hpcrec.data.raw.text.unpacking import check_archive, is_packed
from hpcrec.errors import InputError

MAX_COLUMNS = 4096
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)

_SEPARATORS = "\t,;|"
_RARE_SEPARATORS = ("\x01", "::", " ")  # Hive's, MovieLens's and R's. Only names can show these.
_STAND_IN = "\ue000"  # For any separator, as the csv module takes only one character.
_HEAD_LINES, _HEAD_BYTES = 100, 1 << 20
_MOST_JSON_BLOCKS = 64  # In which to look for a key, as Spark leaves out those that are null.
_SPARSE_FORMATS = {
    "libffm": r"[+-]?[01](\s+\d+:\d+:\S+)+\s*",
    "LIBSVM": r"[+-]?[01](\s+\w+:[^\s:]+)+\s*",
    "Vowpal Wabbit's format": r"[+-]?[01]( [^\s|]+)* ?\|\w* [^\s|]+( .*)?",
}
_MAX_TITLE_LINES, _MAX_TITLE_CELLS = 20, 5
_SPARK_NULL = "__HIVE_DEFAULT_PARTITION__"

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


class Line(NamedTuple):
    """One of a file's first lines that are not blank. Parquet's column names are line 0.

    Feather, ORC and JSON lines name their columns too, and count as Parquet here.
    """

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
    dialect: Dialect  # Of delimited text.

    @property
    def is_plain_text(self) -> bool:
        """Then it can be read from any line on."""
        return bool(self.separator) and not is_packed(self.path)


def find_layouts(
    paths: Sequence[Path],
    finder: Finder,
    given: Sequence[Path],
    world: World,
    rules: ReadingRules | None = None,
) -> list[Layout]:
    """Collective. Only a file within a folder may be empty, as Spark's parts can be."""
    world.share(check_archive, paths)
    layouts = world.share(partial(find_layout, finder=finder, rules=rules), paths)
    for path, layout in zip(paths, layouts, strict=True):
        if layout is None and (path in given or not any(layouts)):
            raise InputError(f"{path} has no rows. Check that it was copied whole.")
    return list(filter(None, layouts))


def first_layout(paths: Sequence[Path], finder: Finder, rules: ReadingRules) -> Layout:
    """Of the first file that has rows."""
    layout = next(filter(None, (find_layout(path, finder, rules) for path in paths)), None)
    if layout is None:
        raise InputError(f"{paths[0]} has no rows.")
    return layout


def find_layout(path: Path, finder: Finder, rules: ReadingRules | None = None) -> Layout | None:
    """None for a file with no rows."""
    rules, partitions = rules or ReadingRules(), dict(_partitions(path))
    head, group_rows = _columnar_head(path) if format_of(path) else (None, ())
    texts = first_lines(path, _HEAD_LINES, _HEAD_BYTES) if head is None else []
    if is_json := bool(texts and json_lines.starts_with_objects(path, texts)):
        head = _json_head(path, finder, partitions)
    if head is None:
        head, found = _find_in_text(path, texts, finder, partitions, rules)
    else:
        found = _find_named(head, finder, partitions) or (finder.unnamed(head) if head else None)
    if found is None or (found.is_header and found.first.number == head[-1].number):
        return None
    header = tuple(found.first.cells[: found.width]) if found.is_header else None
    if header is not None and found.first.separator:
        found = _with_row_names(found, head)
    first, width = found.first, found.width
    if is_json:
        first = first._replace(separator=json_lines.SEPARATOR)
    rows = [line.cells for line in head[:-1] if line.number >= first.number + found.is_header]
    dialect = Dialect(first.separator, rules.quotes or "double", rules.quotes is not None)
    if texts and not is_json and rules.quotes is None:
        dialect = tell_quotes(path, first.offset, dialect, width)
    lengths = [len(cells[-1]) for cells in rows if len(cells) == width and cells[-1]]
    return Layout(
        path,
        first.separator,
        width,
        found.places,
        found.names,
        header and ("",) * (width - len(header)) + header,
        first.offset,
        first.number,
        found.ends_in_separator,
        lengths[0] if len(set(lengths)) == 1 else None,
        tuple(partitions[name] for name in found.names[width:]),
        group_rows,
        dialect,
    )


def below_titles(head: list[Line]) -> list[Line]:
    first = next((i for i, line in enumerate(head) if not line.is_title), len(head))
    if first > _MAX_TITLE_LINES:
        raise InputError(
            f"{head[0].where}: no table starts here. Separate the columns by tabs, commas or "
            "semicolons, or give --separator."
        )
    return head[first:]


def _find_in_text(
    path: Path,
    texts: list[TextLine],
    finder: Finder,
    partitions: dict[str, str],
    rules: ReadingRules,
) -> tuple[list[Line], Found | None]:
    """A header outranks --columns, so that a model reads files with one and files without."""

    def split_by(separator: str | None) -> Iterator[Line]:
        lines = (Line(path, n, at, *_split(text, separator, rules)) for n, at, text in texts)
        return (line for line in lines if any(map(str.strip, line.cells)))

    def used(*separators: str | None) -> list[str | None]:
        return [one for one in separators if one and any(one in line.text for line in texts)]

    separators = [*used(rules.separator), None, *used(*_RARE_SEPARATORS)]
    for separator in separators:
        if found := _find_named(split_by(separator), finder, partitions):
            return [*map(_within_limit, split_by(separator))], found
    if not (head := [*map(_within_limit, split_by(separators[0]))]):
        return head, None
    for name, pattern in _SPARSE_FORMATS.items():
        if all(re.fullmatch(pattern, line.text[:1000].rpartition(" ")[0]) for line in texts[:3]):
            raise InputError(
                f"{path} is in {name}, which is not read. Give a table with a column for each "
                "feature, as CSV or Parquet."
            )
    if rules.header is None or sum(name in head[0].cells for name in rules.header if name) > 1:
        return head, finder.unnamed(head)

    def fitting(lines: list[Line]) -> list[Line]:
        return [line for line in lines if len(line.cells) == len(rules.header or ())]

    best = max(map(list, map(split_by, separators)), key=lambda lines: len(fitting(lines)))
    if 2 * len(fitting(best)) < len(best):
        raise InputError(
            f"{head[0].where}: {len(head[0].cells)} columns, and --columns names "
            f"{len(rules.header)}: {','.join(rules.header)}. Give --columns with a name for each, "
            "and --separator if an unusual one stands between them."
        )
    named = best[0]._replace(separator=fitting(best)[0].separator, cells=[*rules.header])
    found = _find_named([named], finder, partitions) or finder.unnamed([named, *best])
    return best, found and found._replace(first=named, is_header=False)


def _with_row_names(found: Found, head: list[Line]) -> Found:
    """R's `write.table` numbers the rows, and gives that column no name."""
    rows = [line for line in head if line.number > found.first.number]
    if len(rows) < 2 or any(len(line.cells) != found.width + 1 for line in rows[:-1]):
        return found
    names = [line.cells[0] for line in rows]
    if len(set(names)) == len(names) and all(name.isdigit() and name[0] != "0" for name in names):
        places = tuple(place if place is None else place + 1 for place in found.places)
        if any(line.cells[-1] for line in rows):
            first = rows[0]._replace(separator=found.first.separator)
            return Found(first, False, found.width + 1, places, ("", *found.names))
    if len(rows) > 2:
        raise InputError(
            f"{found.first.where}: the header has {found.width} names, and the rows have "
            f"{found.width + 1} columns. Add the missing name: at the start for R's row names, or "
            "at the end if the rows end in a separator."
        )
    return found


def _find_named(head: Iterable[Line], finder: Finder, partitions: dict[str, str]) -> Found | None:
    for line in islice(head, _MAX_TITLE_LINES + 1):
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


def _split(text: str, separator: str | None, rules: ReadingRules) -> tuple[str, list[str]]:
    """By default at the one that is most common outside quotes and lists. Tabs are in no value."""
    if separator is None:
        bare = re.sub(r'"[^"]*"|\[[^\[\]]*\]', "", text)
        separator = "\t" if "\t" in bare.strip() else max(_SEPARATORS, key=bare.count)
    reader = csv.reader(
        [text.replace(separator, _STAND_IN)],
        delimiter=_STAND_IN,
        skipinitialspace=True,
        quoting=csv.QUOTE_NONE if rules.quotes in WITHOUT_QUOTES else csv.QUOTE_MINIMAL,
    )
    return separator, [cell.replace(_STAND_IN, separator).strip(" ") for cell in next(reader, [])]


def _json_head(path: Path, finder: Finder, partitions: dict[str, str]) -> list[Line]:
    keys: dict[str, None] = {}
    for block in islice(read_blocks(path, _HEAD_BYTES), _MOST_JSON_BLOCKS):
        for line in block.data.splitlines():
            keys |= dict.fromkeys(json_lines.parse_object(line) or ())
        header = _within_limit(Line(path, 0, 0, "", [*keys]))
        if _find_named([header], finder, partitions):
            break
    return [header, Line(path, 1, 0, "", ["?"] * len(keys))]


def _columnar_head(path: Path) -> tuple[list[Line], tuple[int, ...]]:
    with open_columnar(path) as file:
        if not sum(groups := file.group_rows()):
            return [], ()
        head = [_within_limit(Line(path, 0, 0, "", file.schema.names))]
        batches = (
            batch
            for group, rows in enumerate(groups)
            for batch in (file.batches(group, file.schema.names, _HEAD_BYTES) if rows else ())
        )
        for batch in batches:
            columns = [_as_text(column[: 1 + _HEAD_LINES - len(head)]) for column in batch.columns]
            for cells in zip(*columns, strict=True):
                head.append(Line(path, len(head), 0, "", list(cells)))
            if len(head) > _HEAD_LINES:
                break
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
