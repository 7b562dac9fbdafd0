"""Dates as people and web servers write them, turned into ISO text. `strptime` reads the date."""

import functools
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

_CLOCK = re.compile(
    r"T?(?<!\d)(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?)\s?([AP]M)?"
    r" ?(?:Z|UTC|GMT)?([+-]\d\d(?::?\d\d)?(?![\d/.-]))?",
    re.IGNORECASE,
)
_WITHOUT_MARKS = re.compile(r"(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d.*)")
_FILLERS = re.compile(r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|st|nd|rd|th|at")
_FORMATS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %m %d", "%Y %b %d", "%Y %B %d")
_DAY_FIRST, _MONTH_FIRST = "%d %m %Y", "%m %d %Y"


def as_iso(text: str, day_first: bool | None) -> str:
    """Empty if it is no date, or could be two."""
    date, clock = _split(text)
    readings = _readings(date)
    if day_first is not None and readings.keys() & {_DAY_FIRST, _MONTH_FIRST}:
        day = readings.get(_DAY_FIRST if day_first else _MONTH_FIRST)
    elif "." in date and _DAY_FIRST in readings:  # No country writes 01.02.2024 for January.
        day = readings[_DAY_FIRST]
    else:
        day = next(iter(readings.values())) if len(set(readings.values())) == 1 else None
    return f"{day}{clock}" if day else ""


def is_ambiguous(text: str) -> bool:
    return len(set(_readings(_split(text)[0]).values())) > 1


def tell_day_first(texts: Iterable[str]) -> bool | None:
    """None unless some of these dates, such as 13/03/2024, show it, and none says otherwise."""
    shown = {tuple(_readings(_split(text)[0])) for text in texts}
    day, month = (_DAY_FIRST,) in shown, (_MONTH_FIRST,) in shown
    return None if day == month else day


def _split(text: str) -> tuple[str, str]:
    """The date, and the time of day as it follows an ISO date."""
    text = _WITHOUT_MARKS.sub(r"\1-\2-\3 \4:\5:\6", text)
    if not (match := _CLOCK.search(text)):
        return text, ""
    hour = int(match[1])
    if match[3]:
        hour = hour % 12 + 12 * (match[3].upper() == "PM") if 1 <= hour <= 12 else 99
    return f"{text[: match.start()]} {text[match.end() :]}", f" {hour}{match[2]}{match[4] or ''}"


@functools.lru_cache(maxsize=1 << 12)
def _readings(date: str) -> dict[str, str]:
    """By each format that fits."""
    words = re.findall(r"\d+|[^\W\d]+|\+", date[:100].lower())
    text, readings = " ".join(word for word in words if not _FILLERS.fullmatch(word)), {}
    for form in (*_FORMATS, _DAY_FIRST, _MONTH_FIRST) if text.count(" ") == 2 else ():
        with suppress(ValueError):
            readings[form] = str(datetime.strptime(text, form).date())
    return readings
