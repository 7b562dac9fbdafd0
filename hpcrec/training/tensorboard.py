"""The lines of metrics.jsonl as TensorBoard's events, written without TensorBoard.

A file is a series of TFRecords, each of which holds one `Event` protocol buffer.
"""

import struct
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

_PREFIX = "events.out.tfevents"
_CASTAGNOLI, _MASK_DELTA, _WORD = 0x82F63B78, 0xA282EAD8, 0xFFFFFFFF
# Field numbers of Event, Summary and Summary.Value.
_WALL_TIME, _STEP, _FILE_VERSION, _SUMMARY = 1, 2, 3, 5
_VALUE, _TAG, _SIMPLE_VALUE = 1, 1, 2
_VARINT, _DOUBLE, _BYTES, _FLOAT = 0, 1, 2, 5
_LARGEST_FLOAT = 3.4e38


def remove_events(folder: Path) -> None:
    for path in folder.glob(f"{_PREFIX}.*.hpcrec"):
        path.unlink()


class EventFile:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._path = folder / f"{_PREFIX}.{time.time():.6f}.hpcrec"
        self._write(_delimited(_FILE_VERSION, b"brain.Event:2"))

    def log(self, line: Mapping[str, Any]) -> None:
        summary = b"".join(
            _delimited(_VALUE, _delimited(_TAG, tag.encode()) + _float(_SIMPLE_VALUE, value))
            for tag, value in _scalars(line, "")
        )
        self._write(_key(_STEP, _VARINT) + _varint(line["step"]) + _delimited(_SUMMARY, summary))

    def _write(self, fields: bytes) -> None:
        event = _key(_WALL_TIME, _DOUBLE) + struct.pack("<d", time.time()) + fields
        length = struct.pack("<Q", len(event))
        with self._path.open("ab") as file:
            file.write(length + _checksum(length) + event + _checksum(event))


def _scalars(figures: Mapping[str, Any], group: str) -> Iterator[tuple[str, float]]:
    for name, value in figures.items():
        if isinstance(value, Mapping):
            yield from _scalars(value, f"{group}{name}/")
        elif isinstance(value, int | float) and name not in ("step", "samples"):
            yield (group or "train/") + name, value


def _key(field: int, wire_type: int) -> bytes:
    return _varint(field << 3 | wire_type)


def _delimited(field: int, content: bytes) -> bytes:
    return _key(field, _BYTES) + _varint(len(content)) + content


def _float(field: int, value: float) -> bytes:
    return _key(field, _FLOAT) + struct.pack("<f", min(value, _LARGEST_FLOAT))


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _remainder(byte: int) -> int:
    for _ in range(8):
        byte = byte >> 1 ^ _CASTAGNOLI * (byte & 1)
    return byte


_REMAINDERS = [_remainder(byte) for byte in range(256)]


def _checksum(content: bytes) -> bytes:
    """CRC-32C, which zlib lacks, masked as TFRecords ask."""
    crc = _WORD
    for byte in content:
        crc = _REMAINDERS[(crc ^ byte) & 255] ^ crc >> 8
    crc ^= _WORD
    return struct.pack("<I", ((crc >> 15 | crc << 17) + _MASK_DELTA) & _WORD)
