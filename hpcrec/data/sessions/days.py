"""Opens a session dataset: its columns, its table sizes, and which day follows which."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.comm.world import World
from hpcrec.data.clicks.manifest import RESERVED_IDS, UNKNOWN_ID
from hpcrec.data.clicks.parquet import open_parquet, reading
from hpcrec.data.config import DatasetConfig
from hpcrec.data.digests import digests, encodings
from hpcrec.data.raw.dense import standardize
from hpcrec.data.sessions.columns import SessionColumns, SessionRecords, find_columns
from hpcrec.data.sessions.config import DaysConfig
from hpcrec.data.sessions.folders import TEST, TRAIN, VALID, day_folders
from hpcrec.data.sessions.manifest import (
    AGE,
    BY_DAY,
    SessionManifest,
    list_column,
    read_session_manifest,
)
from hpcrec.data.sessions.source import SessionSource, files_of, read_footer
from hpcrec.errors import InputError
from hpcrec.schema import MAX_TABLE_SIZE, SPLITS
from hpcrec.storage.watching import WatchedFiles

LARGEST_UNSTATED_ID = 100_000_000  # Larger ones are more likely a shop's own numbers, or times.
_LARGEST_NORMALIZED = 1000


@dataclass(frozen=True)
class Stage:
    """A day of training, and its evaluation on the next day that the dataset has.

    A dataset that is split within each user's history is one stage, with no days.
    """

    day: int | None
    next_day: int | None
    splits: dict[str, SessionSource]


@dataclass(frozen=True)
class Days:
    """Session data that is open for training."""

    records: SessionRecords
    first_item: int  # Lower ids are padding, or stand for all unknown items.
    stages: list[Stage]
    vocabulary: Callable[[], pa.Array | None]  # Each item id's value in the raw log, if known.
    digests: Callable[[], dict[str, str | None]]  # Collective, as a click dataset's.
    doubts: list[str]  # Each says what looks wrong, and what to do.
    vocabularies: dict[int, Path] = field(default_factory=dict)  # By table, if it was prepared.
    age_of_unknown: tuple[int, float] | None = None  # A numeric column, and its value for those.

    def forget_ages(self, samples: Array) -> None:
        """For items that have been replaced by the unknown one, which counts as new."""
        if self.age_of_unknown is not None:
            column, value = self.age_of_unknown
            samples["numbers"][..., column][samples["ids"][..., 0] == UNKNOWN_ID] = value


def open_days(
    folder: Path,
    dataset: DatasetConfig,
    config: DaysConfig,
    span: int,
    world: World,
    least_sizes: Sequence[int] = (),
    earlier_days: Sequence[int] = (),
) -> Days:
    """Collective. Tables fit the ids of all days, so that --days does not change the model.

    `earlier_days` are those of the run that is resumed or scored, which stay.
    """
    manifest = world.from_root(lambda: read_session_manifest(folder))
    by_day = manifest is None or manifest.split == BY_DAY
    folders: dict[int | None, Path] = {None: folder}
    pairs: Sequence[tuple[int | None, int | None]] = [(None, None)]
    if by_day:
        found = world.from_root(lambda: _by_day(folder, manifest))
        folders, pairs = dict(found.items()), _chosen(list(found), config, folder)
    elif config.days is not None:
        raise InputError(f"{folder} is split within each user's history. Leave --days out.")
    splits = [path / name for path in folders.values() for name in (TRAIN, VALID, TEST)]
    needed = [p for day, after in pairs for p in (folders[day] / TRAIN, folders[after] / VALID)]
    parts = world.from_root(lambda: {p: files_of(p) for p in splits if p in needed or p.exists()})
    columns = world.from_root(lambda: _columns([f for p in needed for f in parts[p]], config))
    files = [file for own in parts.values() for file in own]
    windowed = [] if by_day else parts[folder / TRAIN]
    read = partial(read_footer, columns=columns, windows=dict.fromkeys(windowed, span))
    footers = {footer.path: footer for footer in world.share(read, files)}
    bounds = {
        n: [b for footer in footers.values() for b in footer.bounds[n]] for n in columns.names
    }
    sizes = [int(max([1, *bounds[name]])) + 1 for name in columns.categorical]
    if manifest is None and len(least_sizes) == len(sizes):
        sizes = list(map(max, sizes, least_sizes))
    records = SessionRecords(columns, _table_sizes(columns, sizes, dataset, manifest), span)

    def source(path: Path) -> SessionSource:
        return SessionSource([footers[file] for file in parts.get(path, ())], records)

    stages = []
    for day, after in pairs:
        paths = folders[day] / TRAIN, folders[after] / VALID, folders[after] / TEST
        stages.append(Stage(day, after, dict(zip(SPLITS, map(source, paths), strict=True))))
    doubts = []
    scored = [i for i, stage in enumerate(stages, 1) if stage.splits["validation"].rows]
    is_fixed = config.days is not None or [day for day, _ in pairs] == [*earlier_days]
    if scored and scored[-1] < len(stages) and not is_fixed:
        stages = stages[: scored[-1]]
        doubts.append(
            f"no day after {stages[-1].next_day} has validation sessions, so the run ends with "
            "scoring that day. To train on it too, give --days."
        )
    training = [file for stage in stages for file in stage.splits["train"].paths]
    identify = partial(digests, None, training, world)
    if manifest is None:
        doubts += doubts_about(columns, bounds)
        return Days(records, 1, stages, lambda: None, identify, doubts)
    table = list(manifest.table_sizes).index(columns.categorical[0])
    items = manifest.vocabulary_path(folder, table)
    vocabulary = partial(_vocabulary, items, WatchedFiles([items]))
    encoding = {"encoding": encodings(manifest)[-1]}
    days = Days(records, RESERVED_IDS, stages, vocabulary, lambda: identify() | encoding, doubts)
    return _with_vocabularies(days, manifest, folder)


def _with_vocabularies(days: Days, manifest: SessionManifest, folder: Path) -> Days:
    columns, stored = days.records.columns, list(manifest.table_sizes)
    paths = [manifest.vocabulary_path(folder, stored.index(name)) for name in columns.categorical]
    age = None
    for feature in manifest.numeric if columns.categorical[0] == stored[0] else ():
        if feature.name == AGE and (name := list_column(AGE)) in columns.numeric:
            new = standardize(np.zeros((1, 1), np.float32), [feature]).item()
            age = columns.numeric.index(name), new
    return replace(days, vocabularies=dict(enumerate(paths)), age_of_unknown=age)


def _vocabulary(path: Path, watched: WatchedFiles) -> pa.Array:
    with watched.checking(), reading(path), open_parquet(path) as file:
        return file.read(["value"])["value"].combine_chunks()


def _by_day(folder: Path, manifest: SessionManifest | None) -> dict[int, Path]:
    found = day_folders(folder)
    if manifest is not None:  # Any others are the user's own, and have other ids.
        listed = {day.number for day in manifest.days}
        found = [(day, path) for day, path in found if day in listed]
    for (day, one), (next_day, other) in pairwise(found):
        if day == next_day:
            raise InputError(f"{one} and {other} are both day {day}. Remove one of them.")
    if not found:
        raise InputError(f"{folder} has no day of sessions. Copy or prepare it again.")
    return dict(found)


def _chosen(days: list[int], config: DaysConfig, folder: Path) -> list[tuple[int, int]]:
    """Each day to train on, with the day that it is evaluated on."""
    ranges = config.ranges() or [(days[0], days[-1])]
    for first, last in ranges:
        if first < days[0] or last > days[-1] or not any(first <= d <= last for d in days):
            raise InputError(
                f"--days {config.days} does not fit {folder}. Choose among its days from "
                f"{days[0]} to {days[-1]}."
            )
    pairs = [p for p in pairwise([*days, days[-1]]) if any(a <= p[0] <= b for a, b in ranges)]
    has_next = [(day, after) for day, after in pairs if day < after]
    return pairs if config.train_last_day or not has_next else has_next


def _columns(paths: list[Path], config: DaysConfig) -> SessionColumns:
    for path in paths:
        with reading(path), open_parquet(path) as file:
            if file.metadata.num_rows:
                return find_columns(file.schema_arrow, path, config)
    raise InputError(f"{paths[0]} has no sessions, nor have the other files. Check --days.")


def _table_sizes(
    columns: SessionColumns,
    needed: list[int],
    config: DatasetConfig,
    manifest: SessionManifest | None,
) -> tuple[int, ...]:
    given = config.table_sizes(len(needed))
    sizes, fix = given or tuple(needed), "Raise its size, or leave the flag that sets it out."
    if manifest is not None:
        sizes = tuple(manifest.table_sizes.get(name, 0) for name in columns.categorical)
        fix = "The files do not match their manifest. Copy or prepare the dataset again."
        if given not in (None, sizes):
            raise InputError(
                "prepared sessions know their table sizes. Leave --num-embeddings and "
                "--num-embeddings-per-feature out."
            )
    elif given is None and needed[0] > LARGEST_UNSTATED_ID:
        raise InputError(
            f"{columns.categorical[0]} has items up to {needed[0] - 1:,}, and evaluation scores "
            "every id below that. Encode them with `hpcrec prepare sessions`, or, if the catalogue "
            "is that large, give its size in --num-embeddings-per-feature."
        )
    for name, size, least in zip(columns.categorical, sizes, needed, strict=True):
        if least > MAX_TABLE_SIZE:
            raise InputError(
                f"{name} has values up to {least - 1}, so they are not encoded ids. Leave it out "
                "with --side-columns, or encode the log with `hpcrec prepare sessions`."
            )
        if size < least:
            raise InputError(
                f"{name} has ids up to {least - 1}, outside a table of {size} rows. {fix}"
            )
    return sizes


def doubts_about(columns: SessionColumns, bounds: Mapping[str, Sequence[float]]) -> Iterator[str]:
    """`bounds` has each column's least and largest value among others."""
    items, *sides = columns.names
    if 0 in bounds[items]:
        yield f"{items} holds 0, which is dropped as padding. If it is an item, add 1 to all ids."
    largest = {name: max(map(abs, bounds[name]), default=0) for name in sides}
    limits = dict.fromkeys(columns.categorical, LARGEST_UNSTATED_ID)
    raw = [name for name in sides if largest[name] > limits.get(name, _LARGEST_NORMALIZED)]
    others = ",".join(name for name in sides if name not in raw) or "none"
    for name in raw:
        problem = (
            "and each gets a row of its own, as an id. Encode it"
            if name in columns.categorical
            else "which drown the items. Normalize it"
        )
        yield (
            f"{name} has values up to {largest[name]:,.0f}, {problem}, or leave it out with "
            f"--side-columns {others}."
        )
