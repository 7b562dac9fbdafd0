"""A column of text cells that lie in one buffer, and what they mean as numbers or values."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.raw.text.words import SPARE_BYTES, word_at
from hpcrec.jit import kernel
from hpcrec.jit.prefetch import prefetch

CELLS_AHEAD = 32  # A column has one cell in each line, so each is a miss in the nearest caches.

_PLUS, _COMMA, _MINUS, _POINT, _ZERO, _NINE, _E = b"+,-.09e"
_LOWER = 32  # The bit that makes a letter lower case.
_POWERS = 10.0 ** np.arange(309)
_FACTORS = np.array([1, -1, np.nan])  # Of a positive, a negative and an empty cell.
_EACH_BYTE, _LOW_HALF = np.uint64(0x0101010101010101), np.uint64(0xFFFFFFFF)


class Cells(NamedTuple):
    """Cell i is the bytes `data[starts[i]:ends[i]]`."""

    data: Array
    starts: Array
    ends: Array

    @staticmethod
    def of(strings: pa.Array) -> "Cells":
        """Nulls become empty cells."""
        offsets, data = string_buffers(strings.cast(pa.large_string()).fill_null(""))
        offsets = offsets.astype(np.uint32)
        return Cells(
            np.concatenate([data, np.zeros(SPARE_BYTES, np.uint8)]), offsets[:-1], offsets[1:]
        )

    def take(self, rows: Array | slice) -> "Cells":
        return Cells(self.data, self.starts[rows], self.ends[rows])

    def text(self, row: int) -> str:
        return self.data[self.starts[row] : self.ends[row]].tobytes().decode(errors="replace")

    def to_arrow(self) -> pa.LargeStringArray:
        return strings_of(*_gather(*self)).view(pa.large_string())


def string_buffers(strings: pa.Array) -> tuple[Array, Array]:
    """Of large strings: offsets that start at 0, and the bytes."""
    if not len(strings):
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    _, offsets, data = strings.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
    return offsets - offsets[0], np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]


def strings_of(offsets: Array, data: Array) -> pa.LargeBinaryArray:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def as_hex(hashes: Array, missing: Array) -> pa.Array:
    """The low 32 bits, in eight digits."""
    digits = hashes.astype(">u4").tobytes().hex().encode()
    return pa.array(np.frombuffer(digits, "S8"), mask=missing).cast(pa.string())


class Spelling:
    """How a log writes missing values and numbers."""

    def __init__(self, missing: tuple[str, ...], decimal_comma: bool) -> None:
        self.decimal_comma, self._point = decimal_comma, _COMMA if decimal_comma else _POINT
        # The kernel folds only A to Z, and compares 3.0 as 3.
        bare = [re.sub(r"^(-?\d+)\.0*$", r"\1", word) for word in missing]
        cases = (str, str.lower, str.upper, str.capitalize)
        words = {case(word).encode().lower() for word in bare for case in cases}
        self._missing = Cells.of(pa.array(sorted(words), pa.binary()))
        self._longest = max(map(len, words), default=0)
        self._sentinels = [float(word) for word in bare if re.fullmatch(r"-?\d*\.?\d+", word)]

    def without_sentinels(self, numbers: Array, is_float32: bool = False) -> Array:
        """NaN for the numbers, such as -999, that mean missing."""
        if not self._sentinels:
            return numbers
        sentinels = np.array(self._sentinels, np.float32 if is_float32 else np.float64)
        return np.where(np.isin(numbers, sentinels), np.nan, numbers)

    def numbers(self, cells: Cells) -> Array:
        """NaN where missing, and infinite where a cell is no finite number."""
        numbers = _parse_numbers(*cells, self._point, _POWERS)
        if len(odd := np.flatnonzero(np.isinf(numbers))):
            tidied, _ = self.values(cells.take(odd))
            numbers[odd[tidied.starts == tidied.ends]] = np.nan
        return numbers

    def values(self, cells: Cells) -> tuple[Cells, Array]:
        """Missing ones become empty, and 3.0 becomes 3. Also gives the rows like 1.2E+34."""
        ends, mangled = _tidy_values(*cells, *self._missing, self._longest, self._point)
        return Cells(cells.data, cells.starts, ends), mangled


@kernel
def lowered(data: Array) -> Array:
    capitals = 0
    for i in range(len(data)):
        capitals += 65 <= data[i] <= 90
    if not capitals:
        return data  # A copy would push it out of the processor's cache.
    lower = np.empty_like(data)
    for i in range(len(data)):
        lower[i] = data[i] | _LOWER if 65 <= data[i] <= 90 else data[i]
    return lower


@kernel
def _gather(data: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
    offsets = np.zeros(len(starts) + 1, np.int64)
    for row in range(len(starts)):
        offsets[row + 1] = offsets[row] + np.int64(ends[row]) - np.int64(starts[row])
    gathered = np.empty(offsets[-1], np.uint8)
    for row in range(len(starts)):
        for i in range(offsets[row + 1] - offsets[row]):
            gathered[offsets[row] + i] = data[starts[row] + i]
    return offsets, gathered


@kernel
def _small_whole_number(word: Any, length: Any) -> int:
    """Of up to eight digits, all at once. -1 for anything else."""
    half = np.uint64(32 - 4 * min(length, 8))  # A shift by 64 bits is undefined.
    digits = (word ^ _EACH_BYTE * np.uint64(_ZERO)) << half << half
    over_nine = (digits + _EACH_BYTE * np.uint64(0x76) | digits) & _EACH_BYTE << np.uint64(7)
    if (length > 8) | (over_nine > 0):
        return -1
    pairs = digits * np.uint64(10) + (digits >> np.uint64(8)) & np.uint64(0x00FF00FF00FF00FF)
    fours = pairs * np.uint64(100) + (pairs >> np.uint64(16)) & np.uint64(0x0000FFFF0000FFFF)
    return int(np.int64(fours * np.uint64(10_000) + (fours >> np.uint64(32)) & _LOW_HALF))


@kernel
def _parse_numbers(data: Array, starts: Array, ends: Array, point: int, powers: Array) -> Array:
    numbers = np.empty(len(starts))
    for row in range(len(starts)):
        prefetch(data, np.int64(starts[np.uint64(min(row + CELLS_AHEAD, len(starts) - 1))]))
        at, end = np.int64(starts[row]), np.int64(ends[row])
        is_negative = (data[np.uint64(at)] == _MINUS) & (end - at > 1)
        whole = _small_whole_number(word_at(data, at + is_negative), end - at - is_negative)
        if whole >= 0:
            numbers[row] = whole * _FACTORS[np.uint64(is_negative + 2 * (at == end))]
            continue
        sign = -1.0 if data[at] == _MINUS else 1.0
        at += (data[at] == _MINUS) | (data[at] == _PLUS)
        mantissa, digits, exponent, fractional = 0, 0, 0, 0
        while at < end:
            if _ZERO <= data[at] <= _NINE:
                if mantissa < 10**17:
                    mantissa, exponent = 10 * mantissa + (data[at] - _ZERO), exponent - fractional
                else:
                    exponent += 1 - fractional
                digits += 1
            elif data[at] == point and not fractional:
                fractional = 1
            else:
                break
            at += 1
        if at + 1 < end and data[at] | _LOWER == _E:
            direction, written = (-1 if data[at + 1] == _MINUS else 1), 0
            at += 1 + (at + 2 < end and (data[at + 1] == _MINUS or data[at + 1] == _PLUS))
            while at < end and _ZERO <= data[at] <= _NINE:
                written, at = min(10 * written + (data[at] - _ZERO), 10**9), at + 1
            exponent += direction * written
        if at < end or not digits:
            numbers[row] = np.inf
        elif exponent >= 0:
            numbers[row] = sign * mantissa * powers[min(exponent, 308)]
        else:
            # Without the zeros of 3.000, so that a whole number stays whole.
            while exponent < 0 < mantissa and mantissa % 10 == 0:
                mantissa, exponent = mantissa // 10, exponent + 1
            numbers[row] = sign * mantissa / powers[min(-exponent, 308)]
    return numbers


@kernel
def _digits_end(data: Array, at: Any, end: Any) -> Any:
    while at < end and _ZERO <= data[at] <= _NINE:
        at += 1
    return at


@kernel
def _four_bytes_backwards(word: Any) -> tuple[Any, Any, Any, Any]:
    last, second = np.uint8(word >> np.uint64(24)), np.uint8(word >> np.uint64(16))
    return last, second, np.uint8(word >> np.uint64(8)), np.uint8(word)


@kernel
def _tidy_values(
    data: Array,
    starts: Array,
    ends: Array,
    words: Array,
    word_starts: Array,
    word_ends: Array,
    longest: int,
    point: int,
) -> tuple[Array, Array]:
    new_ends, mangled, count = ends.copy(), np.empty(len(starts), np.int64), 0
    for row in range(len(starts)):
        prefetch(data, np.int64(starts[np.uint64(min(row + CELLS_AHEAD, len(starts) - 1))]))
        start, end = np.int64(starts[row]), np.int64(ends[row])
        lacking = max(4 - int(end), 0)
        ending = word_at(data, end - 4 + lacking) << np.uint64(8 * lacking)
        last, second, third, fourth = _four_bytes_backwards(ending)  # Some may precede the cell.
        ends_in_zeros = (last == _ZERO) & ((second == _ZERO) | (second == point))
        has_plus = (second == _PLUS) | (third == _PLUS) | (fourth == _PLUS)
        if not (ends_in_zeros | has_plus | (np.uint64(end - start - 1) < np.uint64(longest))):
            continue
        if ends_in_zeros and end - start > 2:
            at = end - 1
            while at > start and data[at] == _ZERO:
                at -= 1
            first = start + (data[start] == _MINUS)
            if data[at] == point and first < at == _digits_end(data, first, end):
                new_ends[row] = end = at
        if 0 < end - start <= longest:
            for word in range(len(word_starts)):
                at, other = start, np.int64(word_starts[word])
                if word_ends[word] - other == end - start:
                    while at < end and words[other] == data[at] | _LOWER * (65 <= data[at] <= 90):
                        at, other = at + 1, other + 1
                    if at == end:
                        new_ends[row] = start
        if has_plus and end - start > 2:
            at = start + 1
            if data[at] == _POINT or data[at] == _COMMA:
                at = _digits_end(data, at + 1, end)
            if (
                _ZERO <= data[start] <= _NINE
                and at + 2 < end
                and data[at] | _LOWER == _E
                and data[at + 1] == _PLUS
                and _digits_end(data, at + 2, end) == end
            ):
                mangled[count], count = row, count + 1
    return new_ends, mangled[:count]
