"""A group: the sessions of one range of keys, by day and then by key.

The groups in their order so list a day's sessions in one order, however many groups there are.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from hpcrec.arrays import Array
from hpcrec.data.raw.config import MIN_LENGTH
from hpcrec.data.raw.session_rows import session_keys
from hpcrec.data.sessions.features import DAY, Clicks, arrange
from hpcrec.data.sessions.manifest import SessionFields
from hpcrec.errors import InputError
from hpcrec.prepare.pack import PackWriter, narrowed, read_json
from hpcrec.prepare.parsing import Chunk
from hpcrec.prepare.sessions.chunks import find_keys, read_rows
from hpcrec.prepare.vocabulary.sorting import sorted_distinct
from hpcrec.prepare.work import Work

_COPIES, _BYTES_PER_CLICK = 3, 100  # While a group is sorted.
_LEAST_BYTES, _SMALL_BYTES = 1 << 20, 1 << 25
_FEWEST_GROUPS = 128  # Unless they are small already, so that ranks can share them.
_ALWAYS_FITTING = 1 << 26

Gather = Callable[[], Clicks]  # Reads the clicks of one group.
Join = Callable[[Sequence[Clicks]], Clicks]  # Takes a group's clicks from each chunk.


@dataclass(frozen=True)
class Group:
    path: Path
    days: list[tuple[int, int]]  # Since 1970, each with its number of sessions.
    values: list[tuple[int, int]]  # Of each table: how many, and their bytes.
    first_day: int | None  # Of any click.
    short_sessions: int
    clicks: int  # That stay.
    ties: int = 0  # Clicks at the same time as the one before them in their session.

    def beside(self, stage: str) -> Path:
        return self.path.with_suffix(f".{stage}")


def by_key_range(chunks: Sequence[Chunk], join: Join, work: Work) -> list[Gather]:
    total = sum(map(_cost, chunks))
    size = min(max(total // _FEWEST_GROUPS, _SMALL_BYTES), work.budget.bytes // 2)
    count = -(-total // max(size, _LEAST_BYTES))
    room = max(work.budget.bytes, _ALWAYS_FITTING)
    borders = [(number << 64) // count for number in range(count + 1)]
    return [partial(_gather, chunks, keys, room, join) for keys in pairwise(borders)]


def group_sessions(
    ranges: Sequence[Gather],
    fields: SessionFields,
    seed: int,
    by_day: bool,
    share: float,
    work: Work,
) -> list[Group]:
    """Collective. Unless `by_day`, all sessions stay, and count as of one day."""

    def fill(number: int, pack: PackWriter) -> None:
        _write(ranges[number](), fields, seed, by_day, pack)

    paths = [work.folder / f"group_{number}" for number in range(len(ranges))]
    tasks = [work.pack_task(path, 1, partial(fill, i)) for i, path in enumerate(paths)]
    work.run("Ordering", share, tasks)
    notes = work.world.share(partial(read_json, "notes"), paths)
    return [Group(path, **own) for path, own in zip(paths, notes, strict=True)]


def _cost(chunk: Chunk) -> int:
    return int(_COPIES * chunk.notes["bytes"] + _BYTES_PER_CLICK * chunk.rows)


def _gather(chunks: Sequence[Chunk], keys: tuple[int, int], room: int, join: Join) -> Clicks:
    slices = [(chunk, *find_keys(chunk.path, chunk.rows, keys)) for chunk in chunks]
    if sum(_cost(chunk) * (end - start) / chunk.rows for chunk, start, end in slices) > room:
        chunk, start, end = max(slices, key=lambda own: own[2] - own[1])
        middle = (start + end) // 2
        session = read_rows(chunk.path, middle, middle + 1).sessions[0].as_py().decode()
        raise InputError(
            f"the session {session[:40]!r} has too many clicks for --memory. Check that its column "
            "tells sessions apart, remove that session, or give more memory."
        )
    return join([read_rows(chunk.path, start, end) for chunk, start, end in slices])


def _write(
    clicks: Clicks, fields: SessionFields, seed: int, by_day: bool, pack: PackWriter
) -> None:
    names, sessions = sorted_distinct(clicks.sessions)
    items, item_codes = sorted_distinct(clicks.values[0])
    rows, lengths, started = arrange(sessions, item_codes, clicks.times, fields)
    started = started * by_day
    order = np.lexsort((session_keys(names, seed), started // DAY))
    order = order[lengths[order] >= MIN_LENGTH * by_day]
    rows = rows[spans((np.cumsum(lengths) - lengths)[order], lengths[order])]
    pack.add_strings("sessions", names.take(order))
    pack.add("ends", np.cumsum(np.concatenate([[0], lengths[order]])))
    pack.add("times", clicks.times[rows])
    for numbers in clicks.dense:
        pack.add("dense", numbers[rows])

    first_seen = np.full(len(items), np.iinfo(np.int64).max)
    np.minimum.at(first_seen, item_codes, clicks.times)
    pack.add("first seen", first_seen)
    sides = (sorted_distinct(column.take(rows)) for column in clicks.values[1:])
    sizes = []
    for values, codes in ((items, item_codes[rows]), *sides):
        pack.add_strings("values", values)
        pack.add("codes", narrowed(codes, len(values)))
        sizes.append((len(values), values.nbytes))
    owners = np.repeat(order, lengths[order])
    notes = {
        "ties": int(((np.diff(clicks.times[rows]) == 0) & (np.diff(owners) == 0)).sum()),
        "days": np.transpose(np.unique(started[order] // DAY, return_counts=True)).tolist(),
        "values": sizes,
        "first_day": int(started.min() // DAY) if len(started) else None,
        "short_sessions": len(names) - len(order),
        "clicks": len(rows),
    }
    pack.add_json("notes", notes)


def spans(starts: Array, lengths: Array) -> Array:
    """The numbers in these stretches, one after the other."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
