"""A table as text, Markdown or CSV. Names and paths stay text in each."""

import csv
import io
import re
from typing import Any

from hpcrec.text_table import aligned
from hpcrec.tools.report.table import UNUSED, Column, Measure


def shown(cell: Any, style: str | None = None) -> str:
    if isinstance(cell, Measure):
        spread = "" if cell.deviation is None else f" ± {cell.deviation:{style}}"
        return f"{cell.mean:{style}}{spread}"
    if isinstance(cell, tuple):
        return ",".join(map(shown, cell))
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, float):
        return f"{cell:.10g}"
    return "-" if cell is None else printable(str(cell))


def printable(text: str) -> str:
    """Line breaks and terminal codes in a name are spelled out."""
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text)


def is_numeric(column: Column) -> bool:
    cells = (cell for cell in column.cells if cell not in (None, UNUSED))
    return all(type(cell) in (Measure, int, float) for cell in cells)


def as_text(table: list[Column]) -> str:
    return "\n".join(aligned(_rows(table), _text_columns(table)))


def as_markdown(table: list[Column]) -> str:
    # An empty last column keeps the padding in front of the closing bar.
    head, *body = ([*map(escaped_for_markdown, row), ""] for row in _rows(table))
    rule = [*("--:" if is_numeric(column) else "---" for column in table), ""]
    lines = aligned([head, rule, *body], _text_columns(table), gap=" | ")
    return "\n".join(f"| {line}" for line in lines)


def escaped_for_markdown(text: str) -> str:
    text = re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", text)
    return text.replace("&", "&amp;").replace("<", "&lt;")


def as_csv(table: list[Column]) -> str:
    """Figures are unrounded, and their deviations have columns of their own."""
    columns: list[list[Any]] = []
    for column in table:
        if column.style is None:
            columns.append([_for_spreadsheets(cell) for cell in (column.title, *column.cells)])
            continue
        columns.append([column.title, *(cell and cell.mean for cell in column.cells)])
        deviations = [cell and cell.deviation for cell in column.cells]
        if any(deviation is not None for deviation in deviations):
            columns.append([f"{column.title} deviation", *deviations])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(zip(*columns, strict=True))
    return text.getvalue().removesuffix("\n")


def _for_spreadsheets(cell: Any) -> Any:
    if cell is None or type(cell) in (int, float):
        return cell
    text = shown(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _rows(table: list[Column]) -> list[tuple[str, ...]]:
    columns = ([one.title, *(shown(cell, one.style) for cell in one.cells)] for one in table)
    return list(zip(*columns, strict=True))


def _text_columns(table: list[Column]) -> list[int]:
    return [number for number, column in enumerate(table) if not is_numeric(column)]
