"""Lengths of time, as Slurm writes them or with a unit."""

import re
from typing import NewType

Duration = NewType("Duration", str)

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
# What the numbers count, without and with a day in front.
_FIELDS = {False: ("m", "ms", "hms"), True: ("h", "hm", "hms")}


def seconds_in(text: str) -> float:
    """As in sbatch: 90 and 90:00 are minutes, 1:30:00 and 0-1:30 the same. Or 5400s, 90m, 1.5h."""
    if match := re.fullmatch(r"(\d+(?:\.\d+)?)([smhd]?)", text.lower()):
        return float(match[1]) * _UNITS[match[2] or "m"]
    if match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text):
        numbers = match[2].split(":")
        units = _FIELDS[match[1] is not None][len(numbers) - 1]
        clock = sum(int(number) * _UNITS[unit] for number, unit in zip(numbers, units, strict=True))
        return int(match[1] or 0) * _UNITS["d"] + clock
    raise ValueError(text)


def checked(text: str) -> Duration:
    seconds_in(text)
    return Duration(text)
