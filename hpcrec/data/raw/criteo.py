"""Parses a Criteo log. Arrow reads each block; only a faulty one is read again line by line."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from hpcrec.arrays import Array
from hpcrec.data.raw.blocks import Block, read_blocks
from hpcrec.data.raw.criteo_layout import (
    COLUMNS,
    EXPECTED,
    NUMBER,
    NUMERIC_COLUMNS,
    Layout,
    find_layout,
    split_line,
)
from hpcrec.errors import InputError

MISSING_SPELLINGS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "\\n")
_HASH_LENGTH = 8
_SPREADSHEET_NUMBER = r"^\d([.,]\d+)?e\+\d+$"  # What a spreadsheet makes of 1234e567.


@dataclass(frozen=True)
class RawRows:
    labels: Array  # [rows]
    dense: Array  # [features, rows], NaN where missing
    categorical: list[pa.StringArray]  # In lower case, null where missing


def read_criteo(path: Path) -> Iterator[RawRows]:
    layout: Layout | None = None
    before: RawRows | None = None
    for block in read_blocks(path):
        if layout is None:
            if (layout := find_layout(block)) is None:
                continue
            block = block.from_line(layout.first_line)
        if (rows := _parse(block, layout)) is not None:
            if before is not None and not block.data.endswith((b"\n", b"\r")):
                _check_last_value(block, layout, before)
            yield rows
            before = rows
    if before is None:
        raise InputError(f"{path} has no rows. {EXPECTED}")


def _parse(block: Block, layout: Layout) -> RawRows | None:
    text = block.data.lower()
    try:
        return _convert(_tidy(text, layout) if b" " in text else text, layout)
    except ValueError:
        text = _tidy(text, layout)
    try:
        return _convert(text, layout) if text.strip() else None
    except ValueError as error:
        _report_fault(block, layout, error)


def _tidy(text: bytes, layout: Layout) -> bytes:
    """Drops padding, rows of bare separators, and what joined files bring: headers, BOMs."""
    separator = layout.separator.encode()
    header = [name.encode() for name in layout.header or ()]
    lines = []
    for line in text.replace(codecs.BOM_UTF8, b"").splitlines():
        cells = [cell.strip(b" ") for cell in line.split(separator)]
        bare = [cell.strip(b'"') for cell in cells] if b'"' in line else cells
        if any(bare) and bare != header:
            lines.append(separator.join(cells) + b"\n")
    return b"".join(lines)


def _convert(text: bytes, layout: Layout) -> RawRows:
    """Raises ValueError, which includes Arrow's errors, if anything is wrong."""
    names = [str(place) for place in layout.places]
    types = {name: pa.string() for name in names}  # Never guessed: 00e1 is no number.
    types.update(dict.fromkeys(names[:NUMERIC_COLUMNS], pa.float64()))
    table = csv.read_csv(
        pa.BufferReader(text),
        csv.ReadOptions(
            use_threads=False,
            block_size=len(text) + 1,
            column_names=[str(place) for place in range(layout.width)],
        ),
        csv.ParseOptions(delimiter=layout.separator),
        csv.ConvertOptions(
            column_types=types,
            include_columns=names,
            null_values=list(MISSING_SPELLINGS),
            strings_can_be_null=True,
        ),
    )
    numbers = np.stack([table[name].to_numpy() for name in names[:NUMERIC_COLUMNS]])
    labels, dense = numbers[0], numbers[1:]
    categorical = [table[name].combine_chunks() for name in names[NUMERIC_COLUMNS:]]
    if not len(labels) or not np.isin(labels, (0, 1)).all():
        raise ValueError("a label is not 0 or 1")
    if np.isinf(dense).any() or (dense > np.floor(dense)).any():
        raise ValueError("a numeric value is not a whole number")
    if b'"' in text and any(line.count(b'"') % 2 for line in text.splitlines()):
        raise ValueError("a quote is not closed")
    if layout.ends_in_separator and not all(
        line.endswith(layout.separator.encode()) for line in text.splitlines() if line
    ):
        raise ValueError("a line has a column too many")
    if b"+" in text and any(_has_spreadsheet_number(column) for column in categorical):
        raise ValueError("a categorical value was turned into a number")
    return RawRows(labels.astype(np.int8), dense, categorical)


def _has_spreadsheet_number(column: pa.StringArray) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, _SPREADSHEET_NUMBER)).as_py())


def _report_fault(block: Block, layout: Layout, error: ValueError) -> NoReturn:
    last = block.first_line
    for last, line in block.lines():
        cells = split_line(line, layout.separator)
        is_row = any(cells) and tuple(cell.lower() for cell in cells) != layout.header
        if is_row and (fault := _fault_of(line, cells, layout)):
            raise InputError(f"{block.path}, line {last}: {fault}") from error
    raise InputError(
        f"{block.path}, lines {block.first_line} to {last}: {error}. Mend or remove that row."
    ) from error


def _fault_of(line: str, cells: list[str], layout: Layout) -> str | None:
    if line.count('"') % 2:
        return "a quote is not closed. Mend or remove the line."
    if len(cells) != layout.width:
        return (
            f"{len(cells)} columns, where {layout.width} are expected. Mend or remove the line; "
            "if it is the last one, the file is truncated and must be copied again."
        )
    if layout.ends_in_separator and cells[-1]:
        return f"{len(cells)} columns. {EXPECTED} Extra ones need a header."
    for i, (name, place) in enumerate(zip(COLUMNS, layout.places, strict=True)):
        cell = cells[place]
        number = float(cell) if NUMBER.fullmatch(cell) else np.nan
        named = f"{name} (column {place + 1}) is {cell[:40]!r}"
        if i == 0 and number not in (0, 1):
            return f"the {named}, not 0 or 1. Mend or remove the line."
        if i < NUMERIC_COLUMNS:
            if cell.lower() not in MISSING_SPELLINGS and not number.is_integer():
                return (
                    f"{named}, not a whole number. Write it as 1382 or 1382.0, without "
                    "thousands separators or a decimal comma."
                )
        elif re.match(_SPREADSHEET_NUMBER, cell.lower()):
            return f"{named}: a spreadsheet has turned a hash into a number. Use the original log."
    return None


def _check_last_value(block: Block, layout: Layout, before: RawRows) -> None:
    """A file cut within its very last value still has the right number of columns."""
    if layout.width - 1 not in layout.places[NUMERIC_COLUMNS:]:
        return
    column = before.categorical[layout.places.index(layout.width - 1) - NUMERIC_COLUMNS]
    value = split_line(block.data.decode(errors="replace"), layout.separator)[-1]
    all_hashes = pc.min(pc.binary_length(column)).as_py() == _HASH_LENGTH
    if all_hashes and len(value) < _HASH_LENGTH and value.lower() not in MISSING_SPELLINGS:
        raise InputError(
            f"{block.path}, line {block.first_line}: the file is truncated within the value "
            f"{value!r}. Copy it again, or add a line end if the value is whole."
        )
