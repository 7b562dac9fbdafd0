"""The stages from a session log's parsed chunks to its manifest."""

import dataclasses
import logging
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from hpcrec.data.clicks.manifest import CategoricalFeature, DenseFeature
from hpcrec.data.raw.session_rows import finder_of
from hpcrec.data.raw.text.layout import Finder, Layout
from hpcrec.data.sessions.features import Clicks
from hpcrec.data.sessions.folders import MANIFEST, TEST, TRAIN, VALID
from hpcrec.data.sessions.item_features import ItemFeatures
from hpcrec.data.sessions.manifest import (
    AGE,
    BY_DAY,
    WEEKDAY,
    Day,
    SessionManifest,
    read_session_manifest,
    table_path,
)
from hpcrec.errors import InputError
from hpcrec.prepare.destination import stamp_of
from hpcrec.prepare.moments import Moments
from hpcrec.prepare.pack import Pack, read_json
from hpcrec.prepare.parsing import Chunk
from hpcrec.prepare.sessions.chunks import SessionCollector
from hpcrec.prepare.sessions.encoding import count_values, encode, write_file
from hpcrec.prepare.sessions.fields import choose_fields
from hpcrec.prepare.sessions.first_seen import FirstSeen
from hpcrec.prepare.sessions.groups import Gather, Group, Join, by_key_range, group_sessions
from hpcrec.prepare.sessions.k_core import k_core
from hpcrec.prepare.sessions.splits import DEFAULT_SHARES, SessionRange, session_count, split_days
from hpcrec.prepare.sessions.summary import describe
from hpcrec.prepare.sessions.time_warnings import time_warnings
from hpcrec.prepare.stages import PrepareRequest, Stages
from hpcrec.prepare.vocabulary.runs import Run
from hpcrec.prepare.vocabulary.stages import Feature, Vocabulary, build_vocabularies
from hpcrec.prepare.work import Work, WorkItem

logger = logging.getLogger(__name__)

# About how the time divides, for telling how much is left.
_ORDERING, _COUNTING, _DATING, _ENCODING, _WRITING = 0.35, 0.05, 0.02, 0.05, 0.13
_EPOCH = date(1970, 1, 1)


class SessionStages(Stages[SessionManifest]):
    """Brings each session together, counts the training sessions' values, and encodes the days."""

    MANIFEST = MANIFEST
    READING_SHARE = 0.4
    IS_BY_DAY = True
    read_manifest = staticmethod(read_session_manifest)
    describe = staticmethod(describe)

    def __init__(self, request: PrepareRequest, paths: list[Path], earlier: SessionManifest | None):
        super().__init__(request, paths, earlier)
        if self.config.split_counts_rows:
            raise InputError(
                "sessions are not split by row count. Give shares in --split, such as 0.8,0.1,0.1."
            )
        kept = earlier.reading if earlier else None
        if kept and request.source not in (None, kept.source):
            raise InputError(
                f"--extend {self.config.extend} is from `prepare {kept.source}`, not "
                f"{request.source}. Leave the layout out, or prepare without --extend."
            )
        if earlier and not (self.IS_BY_DAY and earlier.split == BY_DAY):
            raise InputError(
                "--extend is for day folders. Prepare all logs together, and leave it out."
            )
        source = kept.source if kept else request.source
        assert source is not None
        configs = request.sessions, request.columns, request.config
        self.log = log = request.sessions
        self.fields, self._features = choose_fields(source, configs, paths, kept, self.IS_BY_DAY)
        if self._features is None and self.config.extend:
            self._features = ItemFeatures.stored(self.config.extend, self.fields)
        self.rules, reading = self.fields, dataclasses.asdict(self.fields)
        features = log.item_features and stamp_of(log.item_features)
        self.settings = reading, self.IS_BY_DAY, log.split_at, log.min_events, features
        self.parser_settings = reading, self.config.seed

    @staticmethod
    def is_content(name: str) -> bool:
        return (name.isascii() and name.isdigit()) or name in (TRAIN, VALID, TEST)

    def finder(self) -> Finder:
        return finder_of(self.fields)

    def collector(self, layout: Layout) -> SessionCollector:
        return SessionCollector(self.fields, self.config.seed)

    def estimate_bytes(self, rows: int, notes: Any) -> tuple[float, float]:
        """As if every click stayed, in sessions of four."""
        tables, dense = len(self.fields.tables), len(self.fields.numbers)
        scratch = rows * (12 + 6 * tables + 4 * dense) + notes["bytes"] / 8
        return scratch, rows * (11 + 2 * tables + 4 * dense)

    def encode(self, chunks: list[Chunk], skipped_rows: int, work: Work) -> SessionManifest | None:
        fields, earlier = self.fields, self.earlier
        groups = self._groups(chunks, Clicks.joined, work)
        days = split_days(groups, self.config.split or DEFAULT_SHARES)
        first_day = self._first_day(groups, list(days))
        training: list[list[SessionRange]] = [[] for _ in groups]
        for stretch in (stretch for train, *_ in days.values() for stretch in train):
            training[stretch.group].append(stretch)

        counts = [
            work.pack_task(group.beside("counts"), group.clicks, partial(count_values, group, own))
            for group, own in zip(groups, training, strict=True)
        ]
        work.run("Counting", 0, counts)
        features = [self._feature(table, groups, work) for table in range(len(fields.tables))]
        vocabularies = build_vocabularies(features, _COUNTING, work)
        first_seen = FirstSeen(groups, vocabularies[0], work)
        first_seen.find(_DATING)

        tasks = [first_seen.storing(_undated(work), table_path(self.folder, fields, 0))]
        for number, (group, own) in enumerate(zip(groups, training, strict=True)):
            fill = partial(encode, number, group, own, vocabularies, first_seen)
            tasks.append(work.pack_task(group.beside("encoded"), group.clicks, fill))
        work.run("Encoding", _ENCODING, tasks)
        numeric = earlier.numeric if earlier else self._numeric(groups, work)
        numbered = {day - first_day + 1: splits for day, splits in days.items()}
        self._write(numbered, groups, numeric, work)
        if not work.world.is_root:
            return None

        return SessionManifest(
            fields,
            self._categorical(vocabularies),
            numeric,
            str(_EPOCH + timedelta(first_day)),
            [Day(day, [*map(session_count, splits)]) for day, splits in numbered.items()],
            features[0].freq_threshold,
            features[0].max_size,
            [*earlier.extends, [*earlier.table_sizes.values()]] if earlier else [],
            statistics_of(chunks, skipped_rows, groups, vocabularies),
        )

    def _groups(self, chunks: list[Chunk], join: Join, work: Work) -> list[Group]:
        """Collective."""
        ranges, features = by_key_range(chunks, join, work), self._features
        if self.log.min_events:
            ranges = k_core(ranges, self.log.min_events, self.fields.repeats, work)
        if features is not None:
            work.world.from_root(lambda: features.write(self.folder))
            ranges = [partial(_described, gather, features) for gather in ranges]
        seed = self.config.seed
        groups = group_sessions(ranges, self.fields, seed, self.IS_BY_DAY, _ORDERING, work)
        for text in time_warnings(groups, self.fields) if work.world.is_root else ():
            logger.warning(text)
        if features and not any(work.world.share(partial(_knows_any, features), groups)):
            raise InputError(
                f"{self.log.item_features or self.config.extend} describes none of the log's "
                "items. Spell them alike in both: 007 is not 7."
            )
        return groups

    def _categorical(self, vocabularies: list[Vocabulary]) -> list[CategoricalFeature]:
        names = self.fields.tables
        tables = zip(names, vocabularies, (self.fields.item, *names[1:]), strict=True)
        return [CategoricalFeature(name, own.size, column) for name, own, column in tables]

    def _first_day(self, groups: list[Group], days: list[int]) -> int:
        if not days:
            raise InputError(
                f"no session has two different items. Check that {self.fields.session} tells "
                f"sessions apart, and {self.fields.item} items."
            )
        if self.earlier is None:
            return min(group.first_day for group in groups if group.first_day is not None)
        first = (date.fromisoformat(self.earlier.first_day) - _EPOCH).days
        if days[0] < first:
            raise InputError(
                f"sessions start on {_EPOCH + timedelta(days[0])}, before day 1 of "
                f"{self.config.extend} ({self.earlier.first_day}). Leave them out, or prepare all "
                "logs together without --extend."
            )
        return first

    def _feature(self, table: int, groups: list[Group], work: Work) -> Feature:
        config, earlier = self.config, self.earlier
        threshold = earlier.freq_threshold if earlier else 1
        return Feature(
            f"table_{table}",
            [Run(g.path, table, g.beside("counts"), *g.values[table]) for g in groups],
            table_path(self.folder, self.fields, table) if table else _undated(work),
            threshold if config.freq_threshold is None else config.freq_threshold,
            config.max_size or (earlier.max_size if earlier else None),
            config.extend and table_path(config.extend, self.fields, table),
            self.extension,
            final=table_path(self.folder, self.fields, table),
        )

    def _numeric(self, groups: list[Group], work: Work) -> list[DenseFeature]:
        paths = [group.beside("encoded") for group in groups]
        parts = work.world.share(partial(read_json, "moments"), paths)
        ages, *others = map(Moments.joined, zip(*parts, strict=True))
        dated = DenseFeature(WEEKDAY, 0.0, 1.0), DenseFeature(AGE, ages.mean, ages.std)
        return [*dated, *self._scalings(others)]

    def _scalings(self, moments: list[Moments]) -> list[DenseFeature]:
        standard = "standardize" in self.fields.dense_transform
        return [
            DenseFeature(name, *((own.mean, own.std) if standard else (0.0, 1.0)), name)
            for name, own in zip(self.fields.numbers, moments, strict=True)
        ]

    def _write(
        self,
        days: dict[int, list[list[SessionRange]]],
        groups: list[Group],
        numeric: list[DenseFeature],
        work: Work,
    ) -> None:
        tasks = []
        for day, splits in days.items():
            if work.world.is_root:
                (self.folder / str(day)).mkdir(exist_ok=True)
            for name, stretches in zip((TRAIN, VALID, TEST), splits, strict=True):
                path = self.folder / str(day) / name
                write = partial(write_file, groups, stretches, self.fields, numeric, path, work)
                tasks.append(WorkItem(path, session_count(stretches), write))
        work.run("Writing", _WRITING, tasks)


def statistics_of(
    chunks: list[Chunk], skipped_rows: int, groups: list[Group], vocabularies: list[Vocabulary]
) -> dict[str, Any]:
    return {
        "rows": sum(chunk.rows for chunk in chunks),
        "skipped_rows": skipped_rows,
        "short_sessions": sum(group.short_sessions for group in groups),
        "clicks": sum(group.clicks for group in groups),
        "tables": [dict(sorted(vocabulary.figures.items())) for vocabulary in vocabularies],
    }


def _described(gather: Gather, features: ItemFeatures) -> Clicks:
    return features.added_to(gather())


def _knows_any(features: ItemFeatures, group: Group) -> bool:
    with Pack(group.path) as pack:
        return features.knows_any(pack.strings("values"))


def _undated(work: Work) -> Path:
    return work.folder / "items.parquet"
