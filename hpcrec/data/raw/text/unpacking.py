"""The bytes of a log, whether its file is plain, compressed or an archive of one file."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, BinaryIO

import pyarrow as pa

from hpcrec.errors import InputError

_ARROW_CODECS = {".gz": "gzip", ".tgz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_SUFFIXES = (*_ARROW_CODECS, ".xz", ".tar", ".zip")
_DAMAGE = (OSError, EOFError, lzma.LZMAError, zlib.error, tarfile.TarError, zipfile.BadZipFile)

_CONVERT = "which is not read. Save the table as Parquet or CSV."
_UNPACK = "which is not read. Unpack it."
_NAME_IT = "but the name does not say so, or it is packed twice. Unpack it, or end its name in"
# By how their files start.
_OTHER_FORMATS = {
    b"\x1f\x8b": f"gzip, {_NAME_IT} .gz.",
    b"BZh91AY": f"bzip2, {_NAME_IT} .bz2.",
    b"\x28\xb5\x2f\xfd": f"Zstandard, {_NAME_IT} .zst.",
    b"\xfd7zXZ": f"xz, {_NAME_IT} .xz.",
    b"PK\x03\x04": "an Excel workbook or another zip archive. Save a workbook as CSV, and end the "
    "name of a zipped log in .zip.",
    b"7z\xbc\xaf": f"a 7z archive, {_UNPACK}",
    b"Rar!\x1a": f"a RAR archive, {_UNPACK}",
    b"PAR1": f"packed Parquet, {_UNPACK}",
    b"ARROW1": f"packed Feather, {_UNPACK}",
    b"FEA1": f"Feather of version 1, {_CONVERT}",
    b"\xd0\xcf\x11\xe0": f"an Excel workbook, {_CONVERT}",
    b"Obj\x01": f"Avro, {_CONVERT}",
    b"\x89HDF": f"HDF5, {_CONVERT}",
    b"\x93NUMPY": f"a NumPy array, {_CONVERT}",
    b"SQLite format 3\0": f"an SQLite database, {_CONVERT}",
    b"PGCOPY\n\xff": f"Postgres's binary format, {_CONVERT}",
    **{bytes([0x80, version]): f"a Python pickle, {_CONVERT}" for version in range(2, 6)},
}


def is_packed(path: Path) -> bool:
    """Then it can be read only from its start."""
    return path.suffix.lower() in _SUFFIXES


def refuse_other_format(path: Path, start: bytes) -> None:
    for mark, what in _OTHER_FORMATS.items():
        if start.startswith(mark):
            raise InputError(f"{path}: this is not UTF-8 text but {what}")


def unpacked(file: BinaryIO, path: Path) -> Iterator[IO[bytes]]:
    """Gives one stream. Asking for a second refuses an archive that holds more."""
    suffix = path.suffix.lower()
    stream: IO[bytes] = file
    if suffix in _ARROW_CODECS:
        stream = pa.input_stream(file, _ARROW_CODECS[suffix])
    elif suffix == ".xz":
        stream = lzma.LZMAFile(file)  # noqa: SIM115 (the caller closes the file)
    if suffix == ".zip":
        yield _zip_member(file, path)
    elif _is_tar(path):
        yield from _tar_member(stream, path)
    else:
        yield stream


def check_archive(path: Path) -> None:
    """A tar has no index, so a second file would otherwise show only after the first is parsed."""
    if _is_tar(path):
        with opened(path) as file:
            list(unpacked(file, path))


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """Turns failures to read or unpack it into messages."""
    try:
        with path.open("rb") as file:
            yield file
    except PermissionError as error:
        raise InputError(f"{path} may not be read. Check its permissions.") from error
    except _DAMAGE as error:
        raise InputError(
            f"{path} is truncated, damaged or not what its name says ({error}). Copy it again."
        ) from error


def _is_tar(path: Path) -> bool:
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    return is_packed(path) and bool(suffixes & {".tar", ".tgz"})


def _zip_member(file: BinaryIO, path: Path) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    names = [one.filename for one in archive.infolist() if not one.is_dir()]
    if len(logs := [*filter(_may_be_a_log, names)]) != 1:
        raise _not_one_file(path, logs)
    try:
        return archive.open(logs[0])
    except RuntimeError as error:  # It is encrypted, or packed by a rare method.
        raise InputError(f"{path} cannot be read as it is ({error}). Unpack it.") from error


def _tar_member(stream: IO[bytes], path: Path) -> Iterator[IO[bytes]]:
    with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as archive:
        logs = (one for one in archive if one.isfile() and _may_be_a_log(one.name))
        if (first := next(logs, None)) is None or (member := archive.extractfile(first)) is None:
            raise _not_one_file(path, [])
        yield member
        if second := next(logs, None):
            raise _not_one_file(path, [first.name, second.name])
    while stream.read(1 << 16):  # The checksum of a compressed stream stands at its end.
        pass


def _may_be_a_log(name: str) -> bool:
    parts = PurePosixPath(name).parts
    is_hidden = any(part.startswith(("__", ".")) for part in parts) or parts[-1].startswith("_")
    return not (is_hidden or parts[-1].lower().startswith(("readme", "license")))


def _not_one_file(path: Path, names: list[str]) -> InputError:
    held = f"several files, such as {names[0]} and {names[1]}" if names else "no log"
    return InputError(f"{path} is an archive with {held}. Unpack it, and name the logs.")
