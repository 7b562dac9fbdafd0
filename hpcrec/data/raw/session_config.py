"""Settings of `prepare` for logs of sessions."""

from dataclasses import dataclass
from typing import Literal

from hpcrec.options import Options, option

MIN_LENGTH, DEFAULT_MAX_LENGTH = 2, 20


@dataclass(frozen=True)
class SessionLogConfig(Options):
    """Sessions (side columns go in --categorical and --dense)"""

    alternatives = (("time_format", "time_unit"),)

    session: str | None = option(None, "sessions: the column that tells sessions apart")
    item: str | None = option(None, "sessions: the column of the items")
    time: str | None = option(None, "sessions: the column of the times")
    time_format: str | None = option(
        None, "of times that are neither ISO text nor epoch numbers, such as '%d/%m/%Y %H:%M'"
    )
    time_unit: Literal["s", "ms", "us", "ns"] | None = option(
        None, "of epoch numbers (default: the one that gives a year from 1980 to 2031)"
    )
    max_session_length: int | None = option(
        None,
        f"keep a session's last items (default: {DEFAULT_MAX_LENGTH})",
        at_least=MIN_LENGTH,
        at_most=1024,
    )
