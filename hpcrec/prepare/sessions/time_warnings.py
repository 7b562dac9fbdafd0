"""Times that can be read, but that would order or split the sessions otherwise than meant."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from itertools import pairwise

from hpcrec.data.sessions.manifest import SessionFields
from hpcrec.prepare.sessions.groups import Group

_MANY_TIES = 0.3  # Of the clicks that follow another.
_GAP_DAYS, _FEW_SESSIONS = 30, 0.05


def time_warnings(groups: Sequence[Group], fields: SessionFields) -> Iterator[str]:
    days: Counter[int] = Counter()
    for group in groups:
        days.update(dict(group.days))
    ties, pairs = sum(g.ties for g in groups), sum(g.clicks for g in groups) - days.total()
    if fields.time and ties > _MANY_TIES * pairs:
        yield (
            f"{ties / pairs:.0%} of the clicks that follow another have the same {fields.time} as "
            "it, so they keep the order of the file. If another column orders them, give both, as "
            f"in --time {fields.time},COLUMN."
        )
    ordered = sorted(days)
    cuts = [i for i, (a, b) in enumerate(pairwise(ordered), 1) if b - a > _GAP_DAYS]
    spells = [ordered[start:end] for start, end in pairwise([0, *cuts, len(ordered)])]
    counts = [sum(days[day] for day in spell) for spell in spells]
    few = max(1, _FEW_SESSIONS * days.total())
    if strays := [i for i, count in enumerate(counts) if count <= few < max(counts)]:
        dates = [str(date(1970, 1, 1) + timedelta(day)) for i in strays for day in spells[i]]
        shown = ", ".join(dates if len(dates) < 5 else [*dates[:2], "...", *dates[-2:]])
        yield (
            f"{sum(counts[i] for i in strays):,} of {days.total():,} sessions are dated more than "
            f"{_GAP_DAYS} days away from the others, on {shown}. If those times are wrong, remove "
            "their rows: each date becomes a day to train or evaluate on."
        )
