"""Splits lines of delimited text into cells. A faulty line costs no more than a good one.

Arrow's CSV reader cannot name a faulty line and go on at full speed, so this tokenizer is our own.
"""

from typing import NamedTuple

import numpy as np

from hpcrec.arrays import Array
from hpcrec.data.raw.text.blocks import NOT_TEXT
from hpcrec.data.raw.text.cells import Cells
from hpcrec.data.raw.text.words import SPARE_BYTES
from hpcrec.jit import kernel

_LF, _CR, _SPACE, _QUOTE = b'\n\r "'
_OPEN_QUOTE, _AFTER_QUOTE = -1, -2  # Any other fault is a wrong number of cells.
_QUOTE_FAULTS = {
    _OPEN_QUOTE: "a quote is not closed. Mend or remove the line. A row must stand on one line: "
    "take line ends out of its cells, or save the table as Parquet.",
    _AFTER_QUOTE: 'text follows a closing quote. Write a quote within a quoted cell as "".',
}


class Lines(NamedTuple):
    """Lines count from 0. Those that hold nothing but separators are neither rows nor faults."""

    columns: list[Cells]
    row_lines: Array
    faults: dict[int, str]
    total: int
    longest: tuple[int, int]  # Its bytes, and which line it is.


def split_lines(text: bytes, separator: str, width: int, places: tuple[int, ...]) -> Lines:
    """Of lines with `width` cells, gives those at `places`, without quotes and padding."""
    data = np.empty(len(text) + 1 + SPARE_BYTES, np.uint8)
    data[: len(text)], data[len(text) :] = np.frombuffer(text, np.uint8), _LF
    wanted = sorted(set(places))
    column_of = np.full(width + 1, len(wanted))  # Unwanted cells all go to one more column.
    column_of[wanted] = np.arange(len(wanted))
    # An odd number of cache lines for each column, or all would compete for the same few.
    most_rows = (len(text) // max(width, 2) + 2) // 32 * 32 + 48
    starts, ends = np.empty((2, len(wanted) + 1, most_rows), np.uint32)
    row_lines, faulty, total, longest, longest_line = _split(
        data, len(text), ord(separator), column_of, starts, ends
    )
    faults = {line: _describe(fault, width) for line, fault in faulty.tolist()}
    if b"\0" in text or not (text.isascii() or is_text(text)):
        faults |= {i: NOT_TEXT for i, line in enumerate(text.splitlines()) if not is_text(line)}
    rows = len(row_lines)
    columns = [Cells(data, starts[i, :rows], ends[i, :rows]) for i in column_of[list(places)]]
    return Lines(columns, row_lines, faults, total, (longest, longest_line))


def is_text(data: bytes) -> bool:
    try:
        return "\0" not in data.decode()
    except UnicodeDecodeError:
        return False


def _describe(fault: int, width: int) -> str:
    return _QUOTE_FAULTS.get(fault) or (
        f"{fault} columns, where {width} are expected. Mend or remove the line; "
        "if it is the last one, the file is truncated and must be copied again."
    )


@kernel
def _split(
    data: Array, size: int, separator: int, column_of: Array, starts: Array, ends: Array
) -> tuple[Array, Array, int, int, int]:
    stops = np.zeros(256, np.bool_)
    stops[_LF] = stops[_CR] = stops[separator] = True
    row_lines, faults = np.empty(starts.shape[1], np.int64), np.empty((size // 2 + 1, 2), np.int32)
    width, one = len(column_of) - 1, np.uint64(1)
    at = np.uint64(0)  # Unsigned, so that indexing needs no check for negative numbers.
    rows = faulty = line = longest = longest_line = 0
    while at < size:
        began, cells, filled, fault = at, 0, False, 0
        if data[at] == 0xEF and data[at + one] == 0xBB and data[at + one + one] == 0xBF:
            at += np.uint64(3)  # A byte-order mark, which joined files have in their middle.
        while True:
            while data[at] == _SPACE:
                at += one
            start = end = at
            if data[at] == _QUOTE:
                at += one
                while data[at] != _QUOTE or data[at + one] == _QUOTE:
                    if data[at] == _LF or data[at] == _CR:
                        fault = _OPEN_QUOTE
                        break
                    at += np.uint64(data[at] == _QUOTE)
                    data[end], end, at = data[at], end + one, at + one
                at += np.uint64(data[at] == _QUOTE)
                while not stops[data[at]]:
                    fault = fault if data[at] == _SPACE else _AFTER_QUOTE
                    at += one
                while start < end and data[start] == _SPACE:
                    start += one
            else:
                while not stops[data[at]]:
                    at += one
                end = at
            while end > start and data[end - one] == _SPACE:
                end -= one
            column = np.uint64(column_of[np.uint64(min(cells, width))])
            starts[column, np.uint64(rows)], ends[column, np.uint64(rows)] = start, end
            cells += 1
            filled |= bool(end > start)
            if data[at] != separator:
                break
            at += one
        if np.int64(at - began) > longest:
            longest, longest_line = int(np.int64(at - began)), line
        at += one + np.uint64(data[at] == _CR and data[at + one] == _LF)
        if fault or (filled and cells != width):
            faults[faulty, 0], faults[faulty, 1] = line, fault or cells
            faulty += 1
        elif filled:
            row_lines[rows] = line
            rows += 1
        line += 1
    return row_lines[:rows], faults[:faulty], line, longest, longest_line
