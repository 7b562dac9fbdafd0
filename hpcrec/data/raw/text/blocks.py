"""A text file, plain or compressed, as blocks of whole lines. Offsets count unpacked bytes."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hpcrec.data.raw.text.unpacking import is_packed, opened, refuse_other_format, unpacked
from hpcrec.errors import InputError

MAX_LINE_BYTES = 1 << 20
NOT_TEXT = "this is not UTF-8 text. Save the log as UTF-8."

_BLANK = re.compile(r'[\s,;|"]*')  # Spreadsheets write empty rows as bare separators.
_LINE_END = re.compile(rb"\r\n|\n|\r")


class Block(NamedTuple):
    offset: int
    data: bytes
    stored: int  # How far into the file, as it is stored, reading has come.


class TextLine(NamedTuple):
    number: int
    offset: int
    text: str


def first_lines(path: Path, count: int, size: int) -> list[TextLine]:
    """`count` lines that are not blank, or fewer once they are over `size` bytes."""
    lines: list[TextLine] = []
    refuse_other_format(path, next((data for data, _ in _chunks(path, 64, 0, None)), b""))
    number = 0
    for block in read_blocks(path, 1 << 16):
        offset = block.offset
        for data in block.data.splitlines(keepends=True):
            number += 1
            if len(data.rstrip(b"\r\n")) > MAX_LINE_BYTES:
                raise too_long(path, number)
            text = data.decode("utf-8-sig", "replace").rstrip("\r\n")
            if not lines and ("\0" in text or text.startswith("\ufffd")):
                raise InputError(f"{path}, line {number}: {NOT_TEXT}")
            if not _BLANK.fullmatch(text):
                lines.append(TextLine(number, offset, text))
                size -= len(data)
            offset += len(data)
            if len(lines) == count or (size < 0 and len(lines) > count // 4):
                return lines
    return lines


def read_blocks(path: Path, size: int, start: int = 0, end: int | None = None) -> Iterator[Block]:
    """`start` and `end` are where lines start. Only the last block can lack a final line end."""
    rest, stored = b"", 0
    for chunk, stored in _chunks(path, size, start, end):
        data = rest + chunk
        # A carriage return at the very end may be half of a CRLF.
        whole = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
        if len(data) - whole > MAX_LINE_BYTES:
            whole = max(whole, data.rfind(b"\r", 0, -1) + 1)
        if whole:
            yield Block(start, data[:whole], stored)
        start, rest = start + whole, data[whole:]
        if len(rest) > MAX_LINE_BYTES + 1:
            raise too_long(path, line_at(path, start))
    if rest:
        yield Block(start, rest, stored)


def next_line_start(path: Path, offset: int) -> int:
    """The first at or after `offset`, in a plain file."""
    with opened(path) as file:
        file.seek(offset - 1)
        data = file.read(MAX_LINE_BYTES + 3)
    if found := _LINE_END.search(data):
        if found.end() < MAX_LINE_BYTES + 3:
            return offset - 1 + found.end()
    elif len(data) <= MAX_LINE_BYTES:
        return offset - 1 + len(data)
    raise too_long(path, line_at(path, offset))


def line_at(path: Path, offset: int) -> int:
    """Slow, since it reads all that comes before: for naming a fault."""
    line, last = 1, b""
    for data, _ in _chunks(path, MAX_LINE_BYTES, 0, offset):
        line += data.count(b"\n") + data.count(b"\r") - (last + data).count(b"\r\n")
        last = data[-1:]
    return line


def too_long(path: Path, line: int) -> InputError:
    return InputError(
        f"{path}, line {line}: longer than the limit of {MAX_LINE_BYTES:,} bytes. "
        "Check that this is a log with one row on each line."
    )


def _chunks(path: Path, size: int, start: int, end: int | None) -> Iterator[tuple[bytes, int]]:
    with opened(path) as file:
        offset = file.seek(0 if is_packed(path) else start)
        for stream in unpacked(file, path):
            while offset < start and (passed := stream.read(min(size, start - offset))):
                offset += len(passed)
            while chunk := stream.read(size if end is None else min(size, end - offset)):
                offset += len(chunk)
                yield chunk, file.tell()
            if end is not None:
                break
