"""One spelling for each categorical value, whichever tool wrote it.

Vocabularies hold these spellings: to change one, raise LATEST_RULES and keep the old way too.
A kernel finds the few cells that may need another spelling, and Python respells the distinct ones.
"""

import ast
import re
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.raw.rules import ValueKind
from hpcrec.data.raw.text.cells import Cells
from hpcrec.jit import kernel

TRUE_WORDS, FALSE_WORDS = (
    ("true", "t", "1"),
    ("false", "f", "0"),
)  # First the name, last the number.

_EXACT_FLOATS = 1 << 53
_PRINTF_DIGITS, _NUMPY_DIGITS = 6, 9  # To which awk and numpy's arrays round a float.
_NUMBER = re.compile(r"(-?)(0|[1-9]\d*)(?:[.,](\d*))?(?:([eE][+-]?)(\d{1,3}))?", re.ASCII)
_CLOCK = r"(\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?"
_TIME = re.compile(rf"(\d{{4}}-\d\d-\d\d)[T ]{_CLOCK} ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?", re.ASCII)
_DURATION = re.compile(rf"(?:(-?\d+) days?,? \+?)?{_CLOCK}", re.ASCII)
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1f\x7f]")
_MINUS, _POINT, _COMMA, _ZERO, _NINE, _COLON, _SPACE, _BACKSLASH = b"-.,09: \\"
_B, _D, _E, _F, _T, _APOSTROPHE, _QUOTE = b"bdeft'\""
_LOWER = 32


def respelled(cells: Cells, kind: ValueKind) -> tuple[Cells, Array]:
    """Also gives the rows with a number that has been rounded, such as 1.23457E+11."""
    rows = _candidates(*cells, kind.is_boolean, kind.is_number or kind.decimal_comma)
    if not len(rows):
        return cells, rows
    encoded = cells.take(rows).to_arrow().view(pa.large_binary()).dictionary_encode()
    texts = (text.decode(errors="replace") for text in encoded.dictionary.to_pylist())
    spelled = pa.array([spell(text, kind) for text in texts], pa.large_string())
    new, codes = Cells.of(spelled), encoded.indices.to_numpy()
    is_rounded = spelled.is_null().to_numpy(zero_copy_only=False)[codes]
    starts, ends, kept = cells.starts.copy(), cells.ends.copy(), ~is_rounded
    starts[rows[kept]] = new.starts[codes[kept]] + len(cells.data)
    ends[rows[kept]] = new.ends[codes[kept]] + len(cells.data)
    return Cells(np.concatenate([cells.data, new.data]), starts, ends), rows[is_rounded]


def spell(text: str, kind: ValueKind) -> str | None:
    """None for a number that has lost digits."""
    lower = text.lower()
    for words in () if kind.is_name else (TRUE_WORDS, FALSE_WORDS):
        if lower in (words if kind.is_boolean else words[:1]):
            return words[-1] if kind.is_number else words[0]
    if match := _NUMBER.fullmatch(text):
        is_text = "," in text and not (kind.decimal_comma or match[4])
        return text if is_text else _spell_number(match, kind)
    with suppress(ValueError, SyntaxError, OverflowError):
        if re.fullmatch(r"\\\\?x([0-9a-f]{2})*", text):  # Postgres, in CSV and in its own format
            return spell_bytes(bytes.fromhex(text.partition("x")[2]))
        if re.fullmatch(r"""b('([^'\\]|\\[x\\'nrt])*'|"([^"\\]|\\[x\\nrt])*")""", text):  # pandas
            return spell_bytes(ast.literal_eval(text))
        if not kind.is_name and (match := _TIME.fullmatch(text)):
            return _spell_time(*match.groups())
        if not kind.is_name and (match := _DURATION.fullmatch(text)):
            days = f"{int(match[1])} days " if int(match[1] or 0) else ""
            return days + match[2] + _fraction(match[3])
    return text


def spell_bytes(value: bytes) -> str:
    """As text if it is some, and otherwise as Postgres writes bytes."""
    with suppress(UnicodeDecodeError):
        if not _CONTROLS.search(text := value.decode()):
            return text.strip(" ")
    return rf"\x{value.hex()}"


def _spell_number(match: re.Match[str], kind: ValueKind) -> str | None:
    text, (sign, whole, fraction, mark, exponent) = match[0], match.groups()
    if mark is None:
        if whole == "0" and not (fraction or "").strip("0"):
            return "0"
        if not fraction:
            return sign + whole if kind.is_number else text
        # Elsewhere 1.10 may be a version, and another one than 1.1.
        return sign + whole + (_fraction(fraction) if kind.is_number else f".{fraction}")
    # A tool writes one digit, and then a point or a signed exponent. 1e5 may be a hash.
    is_certain = len(whole) == 1 and (fraction is not None or len(mark) > 1)
    if not (is_certain or kind.is_number):
        return text
    number = Decimal(f"{sign}{whole}.{fraction or ''}{mark}{exponent}")
    digits = (whole + (fraction or "")).lstrip("0")
    if number.adjusted() >= len(digits) and number:  # Zeros stand for digits that may be lost.
        is_cut = len(digits) == (_NUMPY_DIGITS if kind.in_list else _PRINTF_DIGITS)
        if mark == "E+" or (mark == "e+" and is_cut and digits[-1] != "0"):
            return None
    if number.copy_abs() > _EXACT_FLOATS:
        return None if is_certain else text
    whole, _, fraction = f"{number:f}".partition(".")
    return whole + _fraction(fraction) if number else "0"


def _spell_time(day: str, clock: str, fraction: str | None, zone: str | None) -> str:
    """In UTC. Midnight is the date alone, which is how pandas and R write it."""
    if zone not in (None, "Z", "UTC"):
        time = datetime.fromisoformat(f"{day} {clock}{zone}").astimezone(UTC)
        day, clock = str(time.date()), str(time.time())
    clock += _fraction(fraction)
    return day if clock == "00:00:00" else f"{day} {clock}"


def _fraction(digits: str | None) -> str:
    return f".{digits or ''}".rstrip("0").rstrip(".")


@kernel
def _candidates(
    data: Array, starts: Array, ends: Array, is_boolean: bool, with_fractions: bool
) -> Array:
    """The rows that `spell` may change."""
    rows, count = np.empty(len(starts), np.int64), 0
    for row in range(len(starts)):
        start, end = np.int64(starts[row]), np.int64(ends[row])
        if start == end:
            continue
        first, second, length = data[start], data[start + 1], end - start
        at = digits = start + (first == _MINUS)
        while at < end and _ZERO <= data[at] <= _NINE:
            at += 1
        if is_boolean and length == 1:
            found: Any = True
        elif at == digits:
            is_word = (first | _LOWER) == (_T if length == 4 else _F) and 4 <= length <= 5
            found = is_word and data[end - 1] | _LOWER == _E
            found |= first == _B and ((second == _APOSTROPHE) | (second == _QUOTE))
            found |= first == _BACKSLASH
        elif at == end:
            found = first == _MINUS and second == _ZERO
        elif data[at] == _POINT or data[at] == _COMMA or data[at] | _LOWER == _E:
            at += data[at] | _LOWER != _E
            while at < end and _ZERO <= data[at] <= _NINE:
                at += 1
            found = with_fractions if at == end else data[at] | _LOWER == _E and end - at <= 5
        else:
            found = data[at] == _MINUS and at - start == 4 and length >= 19
            found = found and data[start + 13] == _COLON
            found |= data[at] == _COLON and length > 8
            found |= data[at] == _SPACE and data[at + 1] == _D and length > 13
        rows[count] = row
        count += found
    return rows[:count]
