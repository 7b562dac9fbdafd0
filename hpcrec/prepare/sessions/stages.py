"""The stages from a session log's parsed chunks to its manifest."""

import dataclasses
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from hpcrec.data.clicks.manifest import CategoricalFeature, DenseFeature
from hpcrec.data.raw.session_rows import finder_of
from hpcrec.data.raw.text.layout import Finder, Layout
from hpcrec.data.sessions.folders import MANIFEST, TEST, TRAIN, VALID
from hpcrec.data.sessions.manifest import (
    AGE,
    WEEKDAY,
    Day,
    SessionManifest,
    read_session_manifest,
    table_path,
)
from hpcrec.errors import InputError
from hpcrec.prepare.moments import Moments
from hpcrec.prepare.pack import read_json
from hpcrec.prepare.parsing import Chunk
from hpcrec.prepare.sessions.chunks import SessionCollector
from hpcrec.prepare.sessions.encoding import count_values, encode, write_file
from hpcrec.prepare.sessions.fields import choose_fields
from hpcrec.prepare.sessions.first_seen import FirstSeen
from hpcrec.prepare.sessions.groups import Group, group_sessions
from hpcrec.prepare.sessions.splits import DEFAULT_SHARES, SessionRange, session_count, split_days
from hpcrec.prepare.sessions.summary import describe
from hpcrec.prepare.stages import PrepareRequest, Stages
from hpcrec.prepare.vocabulary.runs import Run
from hpcrec.prepare.vocabulary.stages import Feature, build_vocabularies
from hpcrec.prepare.work import Work, WorkItem

# About how the time divides, for telling how much is left.
_ORDERING, _COUNTING, _DATING, _ENCODING, _WRITING = 0.35, 0.05, 0.02, 0.05, 0.13
_EPOCH = date(1970, 1, 1)


class SessionStages(Stages[SessionManifest]):
    """Brings each session together, counts the training sessions' values, and encodes the days."""

    MANIFEST = MANIFEST
    READING_SHARE = 0.4
    read_manifest = staticmethod(read_session_manifest)
    describe = staticmethod(describe)

    def __init__(self, request: PrepareRequest, paths: list[Path], earlier: SessionManifest | None):
        super().__init__(request, paths, earlier)
        kept = earlier.reading if earlier else None
        if kept and request.source not in (None, kept.source):
            raise InputError(
                f"--extend {self.config.extend} is from `prepare {kept.source}`, not "
                f"{request.source}. Leave the layout out, or prepare without --extend."
            )
        source = kept.source if kept else request.source
        assert source is not None
        configs = request.sessions, request.columns, request.config
        self.fields = choose_fields(source, configs, paths, kept)
        self.settings = dataclasses.asdict(self.fields)
        self.parser_settings = self.settings, self.config.seed

    @staticmethod
    def is_content(name: str) -> bool:
        return name.isascii() and name.isdigit()

    def finder(self) -> Finder:
        return finder_of(self.fields)

    def collector(self, layout: Layout) -> SessionCollector:
        return SessionCollector(self.fields, self.config.seed)

    def estimate_bytes(self, rows: int, notes: Any) -> tuple[float, float]:
        """As if every click stayed, in sessions of four."""
        tables, dense = len(self.fields.tables), len(self.fields.dense)
        scratch = rows * (12 + 6 * tables + 4 * dense) + notes["bytes"] / 8
        return scratch, rows * (11 + 2 * tables + 4 * dense)

    def encode(self, chunks: list[Chunk], skipped_rows: int, work: Work) -> SessionManifest | None:
        fields, seed, earlier = self.fields, self.config.seed, self.earlier
        groups = group_sessions(chunks, fields.max_length, seed, _ORDERING, work)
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

        statistics = {
            "rows": sum(chunk.rows for chunk in chunks),
            "skipped_rows": skipped_rows,
            "short_sessions": sum(group.short_sessions for group in groups),
            "clicks": sum(group.clicks for group in groups),
            "tables": [dict(sorted(vocabulary.figures.items())) for vocabulary in vocabularies],
        }
        tables = zip(fields.tables, vocabularies, (fields.item, *fields.categorical), strict=True)
        return SessionManifest(
            fields,
            [CategoricalFeature(name, own.size, column) for name, own, column in tables],
            numeric,
            str(_EPOCH + timedelta(first_day)),
            [Day(day, [*map(session_count, splits)]) for day, splits in numbered.items()],
            features[0].freq_threshold,
            features[0].max_size,
            [*earlier.extends, [*earlier.table_sizes.values()]] if earlier else [],
            statistics,
        )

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
        )

    def _numeric(self, groups: list[Group], work: Work) -> list[DenseFeature]:
        paths = [group.beside("encoded") for group in groups]
        parts = work.world.share(partial(read_json, "moments"), paths)
        ages, *others = map(Moments.joined, zip(*parts, strict=True))
        standard = "standardize" in self.fields.dense_transform
        return [
            DenseFeature(WEEKDAY, 0.0, 1.0),
            DenseFeature(AGE, ages.mean, ages.std),
            *(
                DenseFeature(name, *((own.mean, own.std) if standard else (0.0, 1.0)), name)
                for name, own in zip(self.fields.dense, others, strict=True)
            ),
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


def _undated(work: Work) -> Path:
    return work.folder / "items.parquet"
