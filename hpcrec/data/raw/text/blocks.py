"""A text file, plain or compressed, as blocks of whole lines. Offsets count unpacked bytes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from hpcrec.errors import InputError

MAX_LINE_BYTES = 1 << 20
NOT_TEXT = (
    "this is not UTF-8 text. Save the log as UTF-8, and unpack it or end its name in .gz, .bz2 "
    "or .zst if it is compressed."
)

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_LINE_END = re.compile(rb"\r\n|\n|\r")


class Block(NamedTuple):
    offset: int
    data: bytes
    stored: int  # How far into the file, as it is stored, reading has come.


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _COMPRESSIONS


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
    with _opened(path) as file:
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
    with _opened(path) as file:
        stream, offset = file, start
        if is_compressed(path):
            stream, offset = pa.input_stream(file, _COMPRESSIONS[path.suffix.lower()]), 0
        file.seek(offset)
        while offset < start and (passed := stream.read(min(size, start - offset))):
            offset += len(passed)
        while chunk := stream.read(size if end is None else min(size, end - offset)):
            offset += len(chunk)
            yield chunk, file.tell()


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except PermissionError as error:
        raise InputError(f"{path} may not be read. Check its permissions.") from error
    except OSError as error:
        raise InputError(
            f"{path} is truncated, damaged or not what its name says ({error}). Copy it again."
        ) from error
