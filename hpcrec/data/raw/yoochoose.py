"""Finds the columns of Yoochoose's clicks, under any of their names or under none."""

import re

from hpcrec.data.raw.text.layout import NUMBER, Found, Line
from hpcrec.errors import InputError

COLUMNS = ("session_id", "timestamp", "item_id", "category")

_NAMES = (
    ("sessionid", "session", "sid"),
    ("timestamp", "time", "ts", "datetime", "date", "eventtime"),
    ("itemid", "item", "iid", "productid"),
    ("category", "categoryid", "cat"),
)
_TIME = re.compile(r"\d+[-/.]\d+[-/.]\d|\d{10}")  # Item ids have nine digits.
_NUMBERED = re.compile(r"[A-Za-z_ ]*\d")  # As pandas, R and Spark name columns that have none.
_MOST_INDEX_COLUMNS = 2
_DESCRIPTION = (
    "A Yoochoose click has 4: session, time, item and category. For any other table, use "
    "`hpcrec prepare sessions` with --session, --item and --time."
)


class YoochooseFinder:
    def named(self, header: Line) -> tuple[int | None, ...] | None:
        cells = [re.sub(r"[\W_]", "", cell.lower()) for cell in header.cells]
        found = [[i for i, cell in enumerate(cells) if cell in names] for names in _NAMES]
        if not all(found[:3]):
            return None
        for column, places in zip(COLUMNS, found, strict=True):
            if len(places) > 1:
                both = ", ".join(header.cells[place] for place in places)
                raise InputError(f"{header.where}: which of {both} is {column}? Rename the others.")
        return tuple(places[0] if places else None for places in found)

    def unnamed(self, head: list[Line]) -> Found | None:
        if not head[0].separator:
            names = tuple(head[0].cells)
            if len(names) != len(COLUMNS) or not all(map(_NUMBERED.fullmatch, names)):
                raise InputError(f"{head[0].where}: columns {', '.join(names)}. {_DESCRIPTION}")
            return Found(head[0], True, len(names), tuple(range(len(names))), names)
        row = next((line for line in head if _indices(line) is not None), None)
        if row is None:
            line = max(head, key=lambda line: len(line.cells))
            raise InputError(
                f"{line.where}: {len(line.cells)} columns, and no clicks. {_DESCRIPTION}"
            )
        indices, width = _indices(row) or 0, len(row.cells)
        # What stands above must be titles and a header. Anything else is read, and found faulty.
        first = next(line for line in head if line is row or not _is_heading(line, indices))
        above = head[: head.index(first)]
        is_header = bool(above) and len(above[-1].cells) == width
        first = above[-1] if is_header else first._replace(separator=row.separator)
        places = tuple(range(indices, indices + len(COLUMNS)))
        names = (*["index"] * indices, *COLUMNS, "")[:width]
        return Found(first, is_header, width, places, names, width > places[-1] + 1)


def _indices(line: Line) -> int | None:
    """How many columns stand before the session. None if the line is no click."""
    for cells in (line.cells, line.cells[:-1]) if not line.cells[-1] else (line.cells,):
        extra = len(cells) - len(COLUMNS)
        if 0 <= extra <= _MOST_INDEX_COLUMNS and _TIME.match(cells[extra + 1]):
            return extra
    return None


def _is_heading(line: Line, indices: int) -> bool:
    own = line.cells[indices : indices + len(COLUMNS)]
    is_numbered = own in (list("0123"), list("1234"))
    is_title = line.is_title and len(line.cells) < len(COLUMNS)
    return is_numbered or is_title or not any(map(NUMBER.fullmatch, line.cells))
