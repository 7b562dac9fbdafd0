"""Finds the line ends that stand within quoted cells, so that a row may span lines.

A row spans lines only if it then has no fault and the right number of cells. Otherwise its first
line is a faulty row by itself. So a stray quote swallows no rows, and a scan that starts at any
line soon agrees with one that started at the top.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from hpcrec.arrays import Array
from hpcrec.data.raw.rules import WITHOUT_QUOTES, Quotes
from hpcrec.data.raw.text.blocks import MAX_LINE_BYTES, Block, next_line_start, read_blocks
from hpcrec.data.raw.text.cells import Cells
from hpcrec.data.raw.text.words import SPARE_BYTES
from hpcrec.jit import kernel

NO_BREAKS = np.zeros(0, np.int64)

_LF, _CR, _SPACE, _QUOTE, _BACKSLASH = b'\n\r "\\'
_NO_BYTE = 256
_MARK = b"\xff"  # In no UTF-8 text.
_MOST_BYTES = MAX_LINE_BYTES
# In turn. A backslash waits as NUL, which no text holds, so that it starts no other escape.
_ESCAPES = {
    r"\\": "\0", r"\b": "\b", r"\f": "\f", r"\n": "\n", r"\r": "\r", r"\t": "\t", r"\v": "\v",
    "\0": "\\",
}  # fmt: skip


class Dialect(NamedTuple):
    """How a text file sets its cells apart."""

    separator: str
    quotes: Quotes = "double"
    trusts_quotes: bool = False  # Also where each line of a cell looks like a whole row.

    @property
    def codes(self) -> tuple[int, int, int, int]:
        """The bytes that separate, pad, quote and escape in a `buffer`."""
        separator = self.separator.encode()
        return (
            separator[0] if len(separator) == 1 else _MARK[0],
            _NO_BYTE if separator == b" " else _SPACE,
            _NO_BYTE if self.quotes in WITHOUT_QUOTES else _QUOTE,
            _BACKSLASH if self.quotes == "backslash" else _NO_BYTE,
        )

    def buffer(self, text: bytes) -> Array:
        """A separator of several bytes becomes one byte and padding, so that no offset moves."""
        separator = self.separator.encode()
        if len(separator) > 1:
            text = text.replace(separator, _MARK.ljust(len(separator)))
        return padded(text)


def padded(text: bytes) -> Array:
    data = np.empty(len(text) + 1 + SPARE_BYTES, np.uint8)
    data[: len(text)], data[len(text) :] = np.frombuffer(text, np.uint8), _LF
    return data


def unescaped(cells: Cells) -> Cells:
    """Of Postgres's text format."""
    texts = cells.to_arrow()
    for written, meant in _ESCAPES.items():
        texts = pc.replace_substring(texts, written, meant)
    return Cells.of(texts)


def whole_rows(
    blocks: Iterable[Block], dialect: Dialect, width: int
) -> Iterator[tuple[Block, Array]]:
    """Cuts blocks of whole lines anew, at the ends of rows. Also gives each one's inner breaks."""
    rest = None
    for block in blocks:
        if rest is not None:
            block = Block(rest.offset, rest.data + block.data, block.stored)
        breaks, end = find_breaks(block.data, dialect, width, is_last=False)
        if end:
            yield block._replace(data=block.data[:end]), breaks
        is_open = end < len(block.data)
        rest = Block(block.offset + end, block.data[end:], block.stored) if is_open else None
    if rest is not None:
        yield rest, find_breaks(rest.data, dialect, width, is_last=True)[0]


def next_row_start(path: Path, offset: int, top: int, dialect: Dialect, width: int) -> int:
    """The first at or after `offset`, in a plain file whose table starts at `top`."""
    start = next_line_start(path, offset)
    first = next_line_start(path, start - _MOST_BYTES) if start - _MOST_BYTES > top else top
    before = b"".join(block.data for block in read_blocks(path, _MOST_BYTES, first, start))
    if (whole := find_breaks(before, dialect, width, is_last=False)[1]) == len(before):
        return start
    first += whole
    block, breaks = next(whole_rows(read_blocks(path, 1 << 16, first), dialect, width))
    inner = set(breaks.tolist())
    for line in block.data[start - first :].splitlines(keepends=True):
        if start - first - 1 not in inner:
            break
        start += len(line)
    return start


def find_breaks(text: bytes, dialect: Dialect, width: int, is_last: bool) -> tuple[Array, int]:
    """The offsets of the bytes that end a line within a cell, and where the whole rows end."""
    if dialect.quotes in WITHOUT_QUOTES or b'"' not in text:
        return NO_BREAKS, len(text)
    separator, padding, _, escape = dialect.codes
    data, trusted = dialect.buffer(text), dialect.trusts_quotes
    return _find_breaks(data, len(text), width, separator, padding, escape, trusted, is_last)


@kernel
def _find_breaks(
    data: Array,
    size: int,
    width: int,
    separator: int,
    padding: int,
    escape: int,
    trusted: bool,
    is_last: bool,
) -> tuple[Array, int]:
    breaks, count, at = np.empty(size, np.int64), 0, 0
    while at < size:
        began, before, cells, is_sound = at, count, 0, True
        separators, like_rows = 0, not trusted  # Of the line in hand, and of those before it.
        at += 3 * (data[at] == 0xEF and data[at + 1] == 0xBB and data[at + 2] == 0xBF)
        while True:
            while data[at] == padding:
                at += 1
            is_quoted = data[at] == _QUOTE
            at += is_quoted
            while is_quoted:
                byte, following = data[at], data[at + 1]
                if at - began > _MOST_BYTES or (at >= size and is_last):
                    is_sound = False
                    break
                if at >= size:
                    return breaks[:before].copy(), began
                if byte == _QUOTE and following != _QUOTE:
                    at += 1
                    break
                if (byte == _LF) | (byte == _CR):
                    like_rows &= separators == width - 1 or data[at - 1] <= _CR
                    breaks[count], count, separators = at, count + 1, 0
                separators += byte == separator
                is_escape = byte == escape and ((following == _QUOTE) | (following == escape))
                at += 1 + (byte == _QUOTE or is_escape)
            while data[at] != separator and data[at] != _LF and data[at] != _CR:
                is_sound &= not is_quoted or data[at] == padding
                at += 1
            cells += 1
            if data[at] != separator or (count > before and (cells > width or not is_sound)):
                break
            at, separators = at + 1, separators + 1
        like_rows &= separators == width - 1
        if count > before and (like_rows or cells != width or not is_sound):
            at, count = breaks[before], before
        at += 1
    return breaks[:count].copy(), size
