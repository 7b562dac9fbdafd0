"""A column of times as nanoseconds since 1970. Times without an offset are taken as UTC."""

import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.raw.text.cells import Cells
from hpcrec.data.raw.text.dates import as_iso, is_ambiguous
from hpcrec.errors import InputError
from hpcrec.jit import kernel

NO_TIME = -(1 << 63)

_SECOND = 10**9
_UNITS = {"s": _SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
_LIMIT = 9_200_000_000 * _SECOND  # From 1678 to 2261.
_EARLIEST, _LATEST = 315_532_800, 4_102_444_800  # 1980 and 2100, for telling the unit.
# From 2032 on, seconds and microseconds have the digits of dates, such as 2014040112.
_LIKE_DATES = 1_956_528_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PLUS, _COMMA, _MINUS, _POINT, _SLASH, _ZERO, _NINE, _COLON, _SPACE = b"+,-./09: "
_C, _T, _U, _Z = b"ctuz"
_LOWER = 32
_MONTH_STARTS = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
# Java and R leave out only zeros. A spreadsheet, which writes E+, rounds.
_SCIENTIFIC = re.compile(r"(\d)(?:[.,](\d{1,18}))?[eE]\+?(\d\d?)", re.ASCII)
_ROUNDED = re.compile(r"\d([.,]\d{0,6})?E\+\d+")


def stored_times(column: pa.Array) -> Array:
    """Of timestamps or dates."""
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    unit, counts = _UNITS[column.type.unit], column.cast(pa.int64()).fill_null(NO_TIME).to_numpy()
    return np.where((counts > -_LIMIT // unit) & (counts < _LIMIT // unit), counts * unit, NO_TIME)


def parse_times(
    cells: Cells, time_format: str | None, unit: str | None, day_first: bool | None = None
) -> Array:
    """NO_TIME where a cell is none, or could be several."""
    if time_format is not None:
        _check_format(time_format)
        texts = cells.to_arrow().view(pa.large_binary()).dictionary_encode()
        distinct = [_formatted(text, time_format) for text in texts.dictionary.to_pylist()]
        return np.array(distinct, np.int64)[texts.indices.to_numpy()]
    nanoseconds = _UNITS[unit] if unit else 0
    times = _parsed(cells, nanoseconds)
    if len(odd := np.flatnonzero(times == NO_TIME)):
        texts = map(cells.text, odd.tolist())
        plain = pa.array([_without_exponent(text) or as_iso(text, day_first) for text in texts])
        times[odd] = _parsed(Cells.of(plain), nanoseconds)
    return times


def why_no_time(text: str, time_format: str | None, unit: str | None) -> str:
    """Follows "NAME is 'TEXT'"."""
    if text in ("", "None"):
        return ", and every click needs a time. Mend or remove the row."
    if time_format is not None:
        return f", which does not fit --time-format {time_format!r}. Mend one of them."
    if re.fullmatch(r"[\d.,]+[eE]\+?\d+", text):
        return ": a spreadsheet has rounded the time. Use the original log."
    if re.fullmatch(r"[1-4]\d{9}(\d{6})?([.,]\d*)?", text) and unit is None:
        return (
            ", which may be a date in digits or an epoch number. Give a --time-format such as "
            "%Y%m%d%H, or --time-unit s or us."
        )
    if re.fullmatch(r"[34]\d{4}[.,]\d{4,}", text) and unit is None:
        return ", which looks like a spreadsheet's count of days. Format the column as dates there."
    if re.fullmatch(r"-?\d+([.,]\d*)?", text) and unit is None:
        return (
            ", whose size does not tell its unit. Give --time-unit s, ms, us or ns, or for a date "
            "in digits a --time-format such as %Y%m%d."
        )
    if is_ambiguous(text):
        return (
            ", where the day or the month may come first. Say which in --time-format, such as "
            "'%d/%m/%Y %H:%M' or '%m/%d/%Y %H:%M'."
        )
    return (
        ", not a time such as 2024-01-31 09:30:00 or an epoch number, from 1679 to 2260. "
        "Mend it, or give its spelling in --time-format, such as '%d/%m/%Y %H:%M'."
    )


def _check_format(time_format: str) -> None:
    """strptime fills in what a format lacks, so these slips would put clicks out of order."""
    codes = set(re.findall(r"%(.)", time_format))
    if not codes & set("mbBjUWVcx"):
        raise InputError(
            f"--time-format {time_format!r} has no month. Write it in the codes of strptime, where "
            "%m is the month and %M the minute, as in '%d/%m/%Y %H:%M'."
        )
    if ("I" in codes) != ("p" in codes):
        raise InputError(
            f"--time-format {time_format!r} cannot tell morning from afternoon. Give %I together "
            "with %p for AM and PM, or %H alone for hours up to 23."
        )


def _formatted(text: bytes, time_format: str) -> int:
    try:
        time = datetime.strptime(text.decode(), time_format)
    except (ValueError, re.error):
        return NO_TIME
    time = time if time.tzinfo else time.replace(tzinfo=UTC)
    nanoseconds = (time - _EPOCH) // timedelta(microseconds=1) * 1000
    return nanoseconds if abs(nanoseconds) < _LIMIT else NO_TIME


def _without_exponent(text: str) -> str:
    if not (match := _SCIENTIFIC.fullmatch(text)) or _ROUNDED.fullmatch(text):
        return ""
    point = int(match[3]) + 1
    digits = (match[1] + (match[2] or "")).ljust(point, "0")
    return f"{digits[:point]}.{digits[point:]}"


def _parsed(cells: Cells, unit: int) -> Array:
    return _parse(cells.data, cells.starts.astype(np.int64), cells.ends.astype(np.int64), unit)


@kernel
def _parse(data: Array, starts: Array, ends: Array, unit: int) -> Array:
    times = np.empty(len(starts), np.int64)
    for row in range(len(starts)):
        start, end = starts[row], ends[row]
        if end - start >= 8 and (data[start + 4] == _MINUS or data[start + 4] == _SLASH):
            times[row] = _iso(data, start, end)
        else:
            times[row] = _epoch(data, start, end, unit)
    return times


@kernel
def _digits(data: Array, start: int, end: int) -> tuple[int, int]:
    """Their value, or -1 if there is none or it is too large, and where they end."""
    at, value = start, 0
    while at < end and _ZERO <= data[at] <= _NINE:
        value = 10 * value + (data[at] - _ZERO) if 0 <= value < _LIMIT // 10 else -1
        at += 1
    return (value if at > start else -1), at


@kernel
def _fraction(data: Array, at: int, end: int) -> tuple[int, int]:
    """In billionths."""
    value, worth = 0, _SECOND
    if at < end and (data[at] == _POINT or data[at] == _COMMA):
        at += 1
        while at < end and _ZERO <= data[at] <= _NINE:
            worth //= 10
            value, at = value + worth * (data[at] - _ZERO), at + 1
    return value, at


@kernel
def _epoch(data: Array, start: int, end: int, unit: int) -> int:
    negative = start < end and data[start] == _MINUS
    whole, at = _digits(data, start + negative, end)
    fraction, at = _fraction(data, at, end)
    if unit == 0 and not negative:
        for candidate in (1, 10**3, 10**6, _SECOND):
            latest = _LIKE_DATES if candidate in (10**3, _SECOND) else _LATEST
            if _EARLIEST <= whole // (_SECOND // candidate) < latest:
                unit = candidate
    if unit == 0 or at < end or not 0 <= whole < _LIMIT // unit:
        return NO_TIME
    return (whole * unit + fraction * unit // _SECOND) * (-1 if negative else 1)


@kernel
def _iso(data: Array, start: int, end: int) -> int:
    year, year_end = _digits(data, start, start + 4)
    month, at = _digits(data, start + 5, start + 7)
    if year_end < start + 4 or data[at] != data[start + 4]:
        return NO_TIME
    day, at = _digits(data, at + 1, min(at + 3, end))
    if not (1678 < year < 2261 and 1 <= month <= 12):
        return NO_TIME
    leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    before = _MONTH_STARTS[month - 1] + (leap and month > 2)
    if not 1 <= day <= _MONTH_STARTS[month] + (leap and month > 1) - before:
        return NO_TIME
    leap_days = (year - 1) // 4 - (year - 1) // 100 + (year - 1) // 400 - 477  # Since 1970.
    seconds, fraction = (365 * (year - 1970) + leap_days + before + day - 1) * 86_400, 0
    if at < end:
        if data[at] != _SPACE and data[at] | _LOWER != _T:
            return NO_TIME
        hour, at = _digits(data, at + 1, min(at + 3, end))
        minute = second = 0
        if at < end and data[at] == _COLON:
            minute, at = _digits(data, at + 1, min(at + 3, end))
        if at < end and data[at] == _COLON:
            second, at = _digits(data, at + 1, min(at + 3, end))
            fraction, at = _fraction(data, at, end)
        offset = _offset(data, at + (at < end and data[at] == _SPACE), end)
        if not (0 <= hour < 24 and 0 <= minute < 60 and 0 <= second <= 60) or offset == NO_TIME:
            return NO_TIME
        seconds += 3600 * hour + 60 * minute + second - offset
    return int(seconds * _SECOND + fraction)


@kernel
def _offset(data: Array, at: int, end: int) -> int:
    """In seconds, from nothing, Z, UTC, +02, +0200 or +02:00."""
    if at == end or (at + 1 == end and data[at] | _LOWER == _Z):
        return 0
    if at + 3 == end and data[at] | _LOWER == _U:
        return 0 if data[at + 1] | _LOWER == _T and data[at + 2] | _LOWER == _C else NO_TIME
    if end - at not in (3, 5, 6) or (data[at] != _PLUS and data[at] != _MINUS):
        return NO_TIME
    hours, after = _digits(data, at + 1, at + 3)
    minutes, last = _digits(data, end - 2, end) if end - at > 3 else (0, end)
    if after < at + 3 or last < end or (end - at == 6 and data[after] != _COLON):
        return NO_TIME
    if hours > 23 or minutes > 59:
        return NO_TIME
    return (3600 * hours + 60 * minutes) * (-1 if data[at] == _MINUS else 1)
