"""Checksums of whole files, which an output's manifest may hold."""

import json
import math
import zlib
from collections.abc import Iterable
from pathlib import Path

CRC32 = "crc32"  # The manifest's key for them, by file.

_PIECE_BYTES = 1 << 22


def checksums_of(folder: Path, names: Iterable[str]) -> dict[str, int]:
    return {name: _crc32(folder / name) for name in names if (folder / name).is_file()}


def stored_checksums(manifest: Path) -> dict[str, int]:
    """None in a manifest from before there were any."""
    return dict(json.loads(manifest.read_bytes()).get(CRC32, {}))


def first_damaged(folder: Path, sums: dict[str, int], most_bytes: float = math.inf) -> Path | None:
    """Reads the smallest files first, and no more than `most_bytes` in all."""
    if missing := [name for name in sums if not (folder / name).is_file()]:
        return folder / missing[0]
    for size, name in sorted(((folder / name).stat().st_size, name) for name in sums):
        if (most_bytes := most_bytes - size) >= 0 and _crc32(folder / name) != sums[name]:
            return folder / name
    return None


def _crc32(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while piece := file.read(_PIECE_BYTES):
            checksum = zlib.crc32(piece, checksum)
    return checksum
