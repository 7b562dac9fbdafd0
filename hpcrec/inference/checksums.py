"""Tells a model that is damaged, or put together from two exports. Never change these sums."""

import dataclasses
import json
import zlib
from pathlib import Path

from hpcrec.errors import InputError
from hpcrec.inference.description import (
    COPY_AGAIN,
    DENSE,
    DESCRIPTION,
    TABLES,
    VOCABULARY,
    Description,
    read_description,
)
from hpcrec.storage.checksums import first_damaged, stored_checksums

_PIECE_BYTES, _MOST_PIECES = 1 << 16, 64
_MOST_BYTES_READ_WHOLE = 512 << 20  # About half a second.
_SUMMED_KEYS = ("task", "settings", "features", "encoding", "tables", "quantization")


def add_checksums(folder: Path) -> None:
    description = read_description(folder)
    names = [
        DENSE,
        TABLES,
        *sorted(f"{VOCABULARY}/{p.name}" for p in folder.glob(f"{VOCABULARY}/*")),
    ]
    sums = {name: _checksum(folder, name, description) for name in (DESCRIPTION, *names)}
    dataclasses.replace(description, checksums=sums).write(folder)


def verify(folder: Path, description: Description) -> None:
    """Reads only pieces of the largest files. `hpcrec verify` reads those whole too."""
    sampled, whole = description.checksums, stored_checksums(folder / DESCRIPTION)
    changed = (folder / n for n in sampled if _checksum(folder, n, description) != sampled[n])
    used = {name: whole[name] for name in sampled if name in whole}
    if damaged := next(changed, None) or first_damaged(folder, used, _MOST_BYTES_READ_WHOLE):
        raise InputError(f"{damaged} is damaged, changed or another model's. {COPY_AGAIN}")


def _checksum(folder: Path, name: str, description: Description) -> int:
    """Of a large mapped file only evenly spaced pieces count, so that opening it stays quick."""
    if name == DESCRIPTION:
        return zlib.crc32(json.dumps([getattr(description, key) for key in _SUMMED_KEYS]).encode())
    path, checksum = folder / name, 0
    if (size := path.stat().st_size) <= _MOST_PIECES * _PIECE_BYTES or name == DENSE:
        return zlib.crc32(path.read_bytes())
    with path.open("rb") as file:
        for piece in range(_MOST_PIECES):
            file.seek((size - _PIECE_BYTES) * piece // (_MOST_PIECES - 1))
            checksum = zlib.crc32(file.read(_PIECE_BYTES), checksum)
    return checksum
