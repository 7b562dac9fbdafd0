"""Logs with a file for each day: a made-up one that drifts, and public ones cut by date."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

DRIFTING_COLUMNS = ("--label", "clicked", "--dense", "price", "--categorical", "user,item,site")

_USERS, _ITEMS, _SITES, _TRAITS = 20_000, 2_000, 50, 4
_TURNOVER = 0.05  # The share of the users and of the items that each day replaces.
_PERSISTENCE = 0.97  # The correlation of an item's or a site's appeal from one day to the next.


def drifting(folder: Path, days: int, rows: int, first_rows: int, seed: int) -> list[Path]:
    """A first file, and then one for each day. Newcomers are drawn like those they replace."""
    random, paths = np.random.default_rng(seed), []
    sizes = {"user": _USERS, "item": _ITEMS, "site": _SITES}
    names = {column: np.arange(size) for column, size in sizes.items()}
    # Each value's own appeal, and then the traits by which users and items match.
    traits = {column: random.normal(size=(size, 1 + _TRAITS)) for column, size in sizes.items()}
    for day in range(days + 1):
        count = rows if day else first_rows
        drawn = {c: (size * random.random(count) ** 3).astype(int) for c, size in sizes.items()}
        user, item, site = (traits[column][drawn[column]] for column in sizes)
        price = random.normal(size=count)
        logits = 0.5 * user[:, 0] + 0.8 * item[:, 0] + 0.4 * site[:, 0] - 0.3 * price - 1.5
        logits += 0.25 * (user[:, 1:] * item[:, 1:]).sum(1)
        clicked = (random.logistic(size=count) < logits).astype(np.int8)
        values = {column: names[column][drawn[column]] for column in sizes}
        paths.append(folder / f"log_{day}.parquet")
        pq.write_table(pa.table({"clicked": clicked, "price": price, **values}), paths[-1])
        for column in ("item", "site"):
            news = (1 - _PERSISTENCE**2) ** 0.5 * random.normal(size=sizes[column])
            traits[column][:, 0] = _PERSISTENCE * traits[column][:, 0] + news
        for column in ("user", "item"):
            gone = np.flatnonzero(random.random(sizes[column]) < _TURNOVER)
            names[column][gone] = names[column].max() + 1 + np.arange(len(gone))
            traits[column][gone] = random.normal(size=(len(gone), 1 + _TRAITS))
    return paths


def avazu(log: Path, folder: Path, first_days: int) -> list[Path]:
    """Each day's rows are put in order of their hours."""
    header, *lines = log.read_text().splitlines()
    column = header.split(",").index("hour")
    lines.sort(key=lambda line: line.split(",")[column])
    return _cut(lines, lambda line: line.split(",")[column][:6], [header], folder, first_days)


def yoochoose(log: Path, folder: Path, first_days: int) -> list[Path]:
    """A session belongs to the day of its first line."""
    started: dict[str, str] = {}

    def day_of(line: str) -> str:
        session, time, *_ = line.split(",")
        return started.setdefault(session, time[:10])

    return _cut(log.read_text().splitlines(), day_of, [], folder, first_days)


def _cut(
    lines: list[str], day_of: Callable[[str], str], header: list[str], folder: Path, first_days: int
) -> list[Path]:
    by_day = defaultdict(list)
    for line in lines:
        by_day[day_of(line)].append(line)
    days = [by_day[day] for day in sorted(by_day)]
    files = [[line for day in days[:first_days] for line in day], *days[first_days:]]
    paths = [folder / f"log_{number}.csv" for number in range(len(files))]
    for path, own in zip(paths, files, strict=True):
        path.write_text("\n".join([*header, *own, ""]))
    return paths
