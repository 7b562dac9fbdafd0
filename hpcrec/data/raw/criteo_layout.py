"""How a Criteo log is laid out: its separator, its header if any, and where its rows start."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass

from hpcrec.data.raw.blocks import Block
from hpcrec.errors import InputError
from hpcrec.schema import CRITEO_CATEGORICAL, CRITEO_DENSE, LABEL

COLUMNS = (LABEL, *CRITEO_DENSE, *CRITEO_CATEGORICAL)
NUMERIC_COLUMNS = 1 + len(CRITEO_DENSE)
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
EXPECTED = "A Criteo row has 40: a label, 13 integers and 26 categorical values."

_SEPARATORS = "\t,;|"
_MAX_COLUMNS = 1000
_MAX_TITLE_LINES = 20
_MAX_TITLE_CELLS = 5
_LABEL_NAMES = ("label", "click", "clicked", "target", "y")
_DENSE_PREFIXES = ("i", "int", "integer", "integerfeature", "intfeature", "dense", "num")
_CATEGORICAL_PREFIXES = ("c", "cat", "categorical", "categoricalfeature", "catfeature", "sparse")


@dataclass(frozen=True)
class Layout:
    separator: str
    width: int
    places: tuple[int, ...]  # Where each of COLUMNS stands in a line.
    header: tuple[str, ...] | None
    first_line: int
    ends_in_separator: bool = False  # Then the last of `width` columns is always empty.


def split_line(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def find_layout(block: Block) -> Layout | None:
    """None if the block has only blank lines and titles."""
    titles = []
    for number, line in block.lines():
        separator = max(_SEPARATORS, key=line.count)
        cells = split_line(line, separator)
        filled = [cell for cell in cells if cell]
        if not filled:
            continue
        where = f"{block.path}, line {number}"
        if not _is_title(filled):
            return _layout_of(cells, separator, number, where)
        titles.append(where)
        if len(titles) > _MAX_TITLE_LINES:
            raise InputError(
                f"{titles[0]}: no table starts here. Columns must be separated by tabs, commas "
                f"or semicolons. {EXPECTED}"
            )
    return None


def _is_title(filled: list[str]) -> bool:
    """A cut-off row must not pass for one, so a title starts with text."""
    return len(filled) <= _MAX_TITLE_CELLS and not NUMBER.fullmatch(filled[0].split()[0])


def _layout_of(cells: list[str], separator: str, number: int, where: str) -> Layout:
    width, in_order = len(cells), tuple(range(len(COLUMNS)))
    if width > _MAX_COLUMNS:
        raise InputError(f"{where}: {width} columns, over the limit of {_MAX_COLUMNS}. {EXPECTED}")
    header = tuple(cell.lower() for cell in cells)
    if (places := _named_places(header, where)) is not None:
        return Layout(separator, width, places, header, number + 1)
    if width == len(COLUMNS) + 1 and cells[0] in ("0", "1") and not cells[-1]:
        return Layout(separator, width, in_order, None, number, ends_in_separator=True)
    if width == len(COLUMNS) - 1 and header[0] not in _LABEL_NAMES:
        raise InputError(
            f"{where}: 39 columns. {EXPECTED} If this is an unlabelled file, such as the "
            "competition's test.txt, it cannot be trained on: use train.txt."
        )
    if width != len(COLUMNS):
        raise InputError(
            f"{where}: {width} columns. {EXPECTED} Separate them by tabs, commas or semicolons; "
            "extra columns need a header (label, I1..I13, C1..C26)."
        )
    if all(cell and not NUMBER.fullmatch(cell) for cell in cells[:NUMERIC_COLUMNS]):
        return Layout(separator, width, in_order, header, number + 1)
    return Layout(separator, width, in_order, None, number)


def _named_places(header: tuple[str, ...], where: str) -> tuple[int, ...] | None:
    """Where a header with familiar names puts each column. None if this is no such header."""
    names = [re.sub(r"[\W_]", "", name) for name in header]
    # What pandas writes for a frame without names.
    if (numbered := _find(names, map(str, range(len(COLUMNS))))) is not None:
        return numbered
    dense = _find_series(names, _DENSE_PREFIXES, len(CRITEO_DENSE))
    categorical = _find_series(names, _CATEGORICAL_PREFIXES, len(CRITEO_CATEGORICAL))
    if dense is None or categorical is None:
        return None
    labels = [i for i, name in enumerate(names) if name in _LABEL_NAMES]
    if not labels:
        raise InputError(
            f"{where}: the header has no label. Name that column `label`; an unlabelled log "
            "cannot be prepared."
        )
    if len(labels) > 1:
        found = ", ".join(header[i] for i in labels)
        raise InputError(f"{where}: which of {found} is the label? Rename the others.")
    return (labels[0], *dense, *categorical)


def _find_series(names: list[str], prefixes: tuple[str, ...], count: int) -> tuple[int, ...] | None:
    series = (
        [f"{prefix}{first + i}" for i in range(count)] for prefix in prefixes for first in (0, 1)
    )
    return next(filter(None, (_find(names, wanted) for wanted in series)), None)


def _find(names: list[str], wanted: Iterable[str]) -> tuple[int, ...] | None:
    places = [[i for i, name in enumerate(names) if name == one] for one in wanted]
    return tuple(found[0] for found in places) if all(len(f) == 1 for f in places) else None
