"""A text file, plain or compressed, as blocks of whole lines that know their line numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from hpcrec.errors import InputError

BLOCK_BYTES = 1 << 23
MAX_LINE_BYTES = 1 << 16


@dataclass(frozen=True)
class Block:
    path: Path
    first_line: int
    data: bytes

    def lines(self) -> Iterator[tuple[int, str]]:
        """Slow: for the top of a file, and for finding a fault."""
        for number, line in enumerate(self.data.splitlines(), self.first_line):
            if len(line) > MAX_LINE_BYTES:
                raise _too_long(self.path, number)
            try:
                yield number, line.decode("utf-8-sig")
            except UnicodeDecodeError as error:
                raise InputError(
                    f"{self.path}, line {number}: this is not UTF-8 text. Save the log as UTF-8, "
                    "and unpack it or end its name in .gz, .bz2 or .zst if it is compressed."
                ) from error

    def from_line(self, number: int) -> "Block":
        kept = self.data.splitlines(keepends=True)[number - self.first_line :]
        return Block(self.path, number, b"".join(kept))


def read_blocks(path: Path) -> Iterator[Block]:
    """Only the last block can lack a final line end."""
    line, rest = 1, b""
    for chunk in _chunks(path):
        data = rest + chunk
        # A carriage return at the very end may be half of a CRLF.
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        data, rest = data[:end], data[end:]
        if data:
            yield Block(path, line, data)
            line += data.count(b"\n")
            if b"\r" in data:
                line += data.count(b"\r") - data.count(b"\r\n")
        if len(rest) > MAX_LINE_BYTES:
            raise _too_long(path, line)
    if rest:
        yield Block(path, line, rest)


def _chunks(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            compression = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(path.suffix.lower())
            stream = pa.input_stream(file, compression) if compression else file
            while chunk := stream.read(BLOCK_BYTES):
                yield chunk
    except PermissionError as error:
        raise InputError(f"{path} may not be read. Check its permissions.") from error
    except OSError as error:
        raise InputError(
            f"{path} is truncated, damaged or not what its name says ({error}). Copy it again."
        ) from error


def _too_long(path: Path, line: int) -> InputError:
    return InputError(
        f"{path}, line {line}: longer than the limit of {MAX_LINE_BYTES:,} bytes. "
        "Check that this is a log with one row on each line."
    )
