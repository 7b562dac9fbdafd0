"""Which sessions go to which file: a day's, in the order of their keys, are cut by share."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from hpcrec.prepare.sessions.groups import Group
from hpcrec.schema import SPLITS

DEFAULT_SHARES = (0.8, 0.1, 0.1)


class SessionRange(NamedTuple):
    """Of a group's sessions."""

    group: int
    start: int
    end: int


def split_days(
    groups: Sequence[Group], shares: Sequence[float]
) -> dict[int, list[list[SessionRange]]]:
    """By rising day: what makes up its train, valid and test."""
    totals: Counter[int] = Counter()
    for group in groups:
        totals.update(dict(group.days))
    exact = [Fraction(str(share)) for share in shares]
    # Rounded up, so that a day of few sessions still trains and validates.
    reaches = [sum(exact[:n], Fraction()) / sum(exact) for n in range(len(SPLITS) + 1)]
    borders = {day: [math.ceil(total * r) for r in reaches] for day, total in totals.items()}
    days: dict[int, list[list[SessionRange]]] = {
        day: [[] for _ in SPLITS] for day in sorted(totals)
    }
    passed: dict[int, int] = defaultdict(int)
    for number, group in enumerate(groups):
        first = 0
        for day, count in group.days:
            cuts = [first + min(max(border - passed[day], 0), count) for border in borders[day]]
            for stretches, (start, end) in zip(days[day], pairwise(cuts), strict=True):
                stretches += [SessionRange(number, start, end)] * (start < end)
            first, passed[day] = first + count, passed[day] + count
    return days


def session_count(stretches: Sequence[SessionRange]) -> int:
    return sum(stretch.end - stretch.start for stretch in stretches)
