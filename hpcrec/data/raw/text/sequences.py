"""Lines of `user item item ...`, read as a table with one row for each item."""

import codecs
import re
from statistics import median

import numpy as np

from hpcrec.data.raw.own_tables import NameFinder
from hpcrec.data.raw.text.blocks import NOT_TEXT
from hpcrec.data.raw.text.cells import Cells
from hpcrec.data.raw.text.layout import Found, Line
from hpcrec.data.raw.text.lines import Lines, is_text
from hpcrec.data.raw.text.words import SPARE_BYTES
from hpcrec.errors import InputError

USER, ITEM = "user", "item"
SEPARATOR = "\n"  # Marks such a file's layout, as no table can have it.

_TELLING_LINES, _MOST_EVENT_VALUES = 50, 5
_PUNCTUATION = b',;|"[]'
_AS_A_TABLE = (
    f"A table of events needs a header, and `hpcrec prepare sessions --session {USER} --item "
    f"{ITEM} --split leave-one-out` with its own names."
)
_PUNCTUATED = (
    f"a line must be a user and items, with spaces between them and none of "
    f"{' '.join(_PUNCTUATION.decode())}. {_AS_A_TABLE}"
)
_NO_ITEM = "the user has no item. Give lines of `user item item ...`, or remove this one."


class SequenceFinder:
    """Finds the user, the user again for the time, and the item. A table may name them instead."""

    def named(self, header: Line) -> tuple[int | None, ...] | None:
        return NameFinder((USER, USER, ITEM)).named(header)

    def unnamed(self, head: list[Line]) -> Found:
        first = head[0]
        if not first.separator:
            NameFinder((USER, ITEM)).unnamed(head)
        lines = [" ".join(line.cells).split() for line in head]
        has_digits = [bool(re.search(r"\d", " ".join(words))) for words in lines]
        if len(lines) > 1 and not has_digits[0] and all(has_digits[1:]):
            raise InputError(f"{first.where}: this looks like a header. Remove it. {_AS_A_TABLE}")
        widths = {len(words) for words in lines}
        if len(widths) == 1 and min(widths) > 2 and (sign := _sign_of_events(lines)):
            raise InputError(
                f"{first.where}: {sign}, on lines of {min(widths)} values each, so these "
                f"look like events with ratings or times. {_AS_A_TABLE}"
            )
        return Found(first._replace(separator=SEPARATOR), False, 2, (0, 0, 1), (USER, ITEM))


def _sign_of_events(lines: list[list[str]]) -> str | None:
    """Of lines of one width. In a large log by time, no user may come twice among the first."""
    users, *places = zip(*lines, strict=True)
    if len(set(users)) < len(users):
        return "users come again"
    distinct = [len(set(values)) for values in places]
    lengths = [median(map(len, values)) for values in places]
    are_unlike = max(distinct) > 5 * min(distinct) or max(lengths) > min(lengths) + 3
    is_table = len(lines) >= _TELLING_LINES and len(places) <= _MOST_EVENT_VALUES
    return "the places hold different kinds of values" if is_table and are_unlike else None


def split_events(text: bytes, places: tuple[int, ...]) -> Lines:
    """Place 0 is the user, and 1 the item. All rows of a line have its number."""
    lines = text.replace(codecs.BOM_UTF8, b"").splitlines()
    data = np.frombuffer(b"\n".join([b"", *lines, bytes(SPARE_BYTES)]), np.uint8).copy()
    body = data[:-SPARE_BYTES]
    is_blank = (body == ord(" ")) | (body == ord("\t")) | (body == ord("\n"))
    starts, ends = 1 + np.flatnonzero(np.diff(is_blank)).astype(np.uint32).reshape(-1, 2).T
    breaks = np.flatnonzero(body == ord("\n"))
    line_of = np.searchsorted(breaks, starts) - 1
    is_user = np.diff(line_of, prepend=-1) != 0
    items = np.flatnonzero(~is_user)
    users = np.flatnonzero(is_user)[np.cumsum(is_user)[items] - 1]
    faults = dict.fromkeys(np.flatnonzero(np.bincount(line_of) == 1).tolist(), _NO_ITEM)
    punctuated = np.searchsorted(breaks, np.flatnonzero(np.isin(body, list(_PUNCTUATION)))) - 1
    faults |= dict.fromkeys(punctuated.tolist(), _PUNCTUATED)
    if not is_text(text):
        faults |= {number: NOT_TEXT for number, line in enumerate(lines) if not is_text(line)}
    columns = [Cells(data, starts[words], ends[words]) for words in (users, items)]
    longest = max(((len(line), number) for number, line in enumerate(lines)), default=(0, 0))
    return Lines([columns[place] for place in places], line_of[items], faults, len(lines), longest)
