"""Splits lines of delimited text into cells. A faulty line costs no more than a good one.

Arrow's CSV reader cannot name a faulty line and go on at full speed, so this tokenizer is our own.
"""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcrec.arrays import Array
from hpcrec.data.raw.rules import Quotes
from hpcrec.data.raw.text.blocks import NOT_TEXT, read_blocks
from hpcrec.data.raw.text.cells import Cells
from hpcrec.data.raw.text.quoting import NO_BREAKS, Dialect, find_breaks, padded
from hpcrec.jit import kernel

_LF, _CR, _SPACE = b"\n\r "
_TELLING_BYTES = 1 << 20
_OPEN_QUOTE, _AFTER_QUOTE = -1, -2  # Any other fault is a wrong number of cells.
_QUOTE_FAULTS = {
    _OPEN_QUOTE: "a quote is not closed. Mend or remove the line. Give --quotes none if quotes are "
    'plain text in this file, --quotes backslash if it writes \\" within quoted cells, or --quotes '
    "double if this cell does go on in the next line.",
    _AFTER_QUOTE: 'text follows a closing quote. Write a quote within a quoted cell as "". Give '
    '--quotes backslash if the file writes \\" as Spark does, or --quotes none if quotes are plain '
    "text in it.",
}


class Lines(NamedTuple):
    """Lines count from 0. Those that hold nothing but separators are neither rows nor faults."""

    columns: list[Cells]
    row_lines: Array
    faults: dict[int, str]
    total: int
    longest: tuple[int, int]  # Its bytes, and which line it is.
    inner: Array = NO_BREAKS  # The lines that continue a row. It has the number of its first.


def split_lines(
    text: bytes, dialect: Dialect, width: int, places: tuple[int, ...], breaks: Array = NO_BREAKS
) -> Lines:
    """Of rows with `width` cells, gives those at `places`, without quotes and padding.

    `breaks` are the line ends within cells, as `find_breaks` gives them.
    """
    data = dialect.buffer(text)
    source = data if len(dialect.separator.encode()) == 1 else padded(text)
    wanted = sorted(set(places))
    column_of = np.full(width + 1, len(wanted))  # Unwanted cells all go to one more column.
    column_of[wanted] = np.arange(len(wanted))
    # An odd number of cache lines for each column, or all would compete for the same few.
    most_rows = (len(text) // max(width, 2) + 2) // 32 * 32 + 48
    starts, ends = np.empty((2, len(wanted) + 1, most_rows), np.uint32)
    row_lines, faulty, inner, total, longest, longest_line = _split(
        data, source, len(text), *dialect.codes, np.append(breaks, -1), column_of, starts, ends
    )
    faults = {line: _describe(fault, width) for line, fault in faulty.tolist()}
    if b"\0" in text or not (text.isascii() or is_text(text)):
        spoiled = [i for i, line in enumerate(text.splitlines()) if not is_text(line)]
        firsts = np.delete(np.arange(total), inner)
        spoiled = firsts[np.searchsorted(firsts, spoiled, "right") - 1].tolist()
        faults |= dict.fromkeys(spoiled, NOT_TEXT)
    rows = len(row_lines)
    columns = [Cells(data, starts[i, :rows], ends[i, :rows]) for i in column_of[list(places)]]
    return Lines(columns, row_lines, faults, total, (longest, longest_line), inner)


def tell_quotes(path: Path, start: int, usual: Dialect, width: int) -> Dialect:
    """Another way of quoting, if the first lines have faults in the usual one and none in that."""
    text = next((block.data for block in read_blocks(path, _TELLING_BYTES, start)), b"")
    if b'"' not in text:
        return usual
    is_whole, is_csv = len(text) < _TELLING_BYTES // 2, usual.separator in ",;"
    mark = re.escape(usual.separator.encode())
    has_quoted = re.search(rb'(?m)(^|%b) *"[^"\n]*" *(%b|\r?$)' % (mark, mark), text)
    # A tool that quotes its cells leaves no stray quotes.
    if (is_csv and has_quoted) or len(find_breaks(text, usual, width, is_whole)[0]):
        usual = usual._replace(trusts_quotes=True)

    def faults(quotes: Quotes) -> int:
        dialect = usual._replace(quotes=quotes)
        breaks, end = find_breaks(text, dialect, width, is_whole)
        found = split_lines(text[:end], dialect, width, (), breaks).faults
        return sum(fault in _QUOTE_FAULTS.values() for fault in found.values())

    if not (count := faults("double")):
        return usual
    if b'\\"' in text and not faults("backslash"):
        return usual._replace(quotes="backslash")
    # One such line may be damage, and a file that quotes some cells must not keep their quotes.
    is_plain = count > 1 and not (is_csv or has_quoted)
    return usual._replace(quotes="none") if is_plain else usual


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
    data: Array,
    source: Array,
    size: int,
    separator: int,
    padding: int,
    quote: int,
    escape: int,
    breaks: Array,
    column_of: Array,
    starts: Array,
    ends: Array,
) -> tuple[Array, Array, Array, int, int, int]:
    """Quoted cells are copied from `source`, where their separators are as the file has them."""
    stops = np.zeros(256, np.bool_)
    stops[_LF] = stops[_CR] = stops[separator] = True
    row_lines, faults = np.empty(starts.shape[1], np.int64), np.empty((size // 2 + 1, 2), np.int32)
    width, one = len(column_of) - 1, np.uint64(1)
    at = np.uint64(0)  # Unsigned, so that indexing needs no check for negative numbers.
    inner = np.empty(len(breaks), np.int64)
    rows = faulty = line = longest = longest_line = passed = continued = 0
    while at < size:
        began, number, cells, filled, fault = at, line + continued, 0, False, 0
        if data[at] == 0xEF and data[at + one] == 0xBB and data[at + one + one] == 0xBF:
            at += np.uint64(3)  # A byte-order mark, which joined files have in their middle.
        while True:
            while data[at] == padding:
                at += one
            start = end = at
            if data[at] == quote:
                at += one
                while data[at] != quote or data[at + one] == quote:
                    byte, following = data[at], data[at + one]
                    if (byte == _LF) | (byte == _CR):
                        if np.int64(at) != breaks[passed]:
                            fault = _OPEN_QUOTE
                            break
                        passed += 1
                        if byte == _LF or following != _LF:
                            inner[continued], continued = line + continued + 1, continued + 1
                    is_escape = byte == escape and ((following == quote) | (following == escape))
                    at += np.uint64(byte == quote or is_escape)
                    data[end], end, at = source[at], end + one, at + one
                at += np.uint64(data[at] == quote)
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
            longest, longest_line = int(np.int64(at - began)), number
        at += one + np.uint64(data[at] == _CR and data[at + one] == _LF)
        if fault or (filled and cells != width):
            faults[faulty, 0], faults[faulty, 1] = number, fault or cells
            faulty += 1
        elif filled:
            row_lines[rows] = number
            rows += 1
        line += 1
    return (
        row_lines[:rows],
        faults[:faulty],
        inner[:continued],
        line + continued,
        longest,
        longest_line,
    )
