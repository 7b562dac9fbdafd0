"""The stages from a session log's layouts to its manifest."""

import dataclasses
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from hpcrec.data.manifest import CategoricalFeature, DenseFeature
from hpcrec.data.preparing.job import Job
from hpcrec.data.preparing.moments import Moments
from hpcrec.data.preparing.pack import read_json
from hpcrec.data.preparing.parsing import Parser, write_bad_rows
from hpcrec.data.preparing.runs import Run
from hpcrec.data.preparing.sessions.chunks import SessionCollector
from hpcrec.data.preparing.sessions.encoding import count_values, encode, write_file
from hpcrec.data.preparing.sessions.first_seen import FirstSeen
from hpcrec.data.preparing.sessions.groups import Group, group_sessions
from hpcrec.data.preparing.sessions.splits import DEFAULT_SHARES, Stretch, session_count, split_days
from hpcrec.data.preparing.vocabulary import Feature, build_vocabularies
from hpcrec.data.preparing.work import Task, Work
from hpcrec.data.raw.config import PrepareConfig
from hpcrec.data.raw.layout import Layout
from hpcrec.data.session_manifest import (
    AGE,
    WEEKDAY,
    Day,
    SessionFields,
    SessionManifest,
    table_path,
)
from hpcrec.data.sessions.folders import TEST, TRAIN, VALID
from hpcrec.errors import InputError

# About how the time divides, for telling how much is left.
_READING, _ORDERING, _COUNTING, _DATING, _ENCODING, _WRITING = 0.4, 0.35, 0.05, 0.02, 0.05, 0.13
_EPOCH = date(1970, 1, 1)


@dataclass(frozen=True)
class SessionStages:
    layouts: list[Layout]
    fields: SessionFields
    config: PrepareConfig
    earlier: SessionManifest | None
    folder: Path
    job: Job

    def run(self, work: Work) -> None:
        fields, seed, earlier = self.fields, self.config.seed, self.earlier
        settings, skip = (dataclasses.asdict(fields), seed), self.job.config.bad_rows == "skip"
        parser = Parser(lambda _: SessionCollector(fields, seed), settings, skip)
        parsed = parser.parse(self.layouts, _READING, work)
        chunks = [chunk for chunk in parsed if chunk.rows]
        groups = group_sessions(chunks, fields.max_length, seed, _ORDERING, work)
        days = split_days(groups, self.config.split or DEFAULT_SHARES)
        first_day = self._first_day(groups, list(days))
        training: list[list[Stretch]] = [[] for _ in groups]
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
            return

        if first_fault := write_bad_rows(parsed, self.folder):
            self.job.say(f"The first skipped row is {first_fault}")
        statistics = {
            "rows": sum(chunk.rows for chunk in chunks),
            "skipped_rows": sum(chunk.skipped for chunk in parsed),
            "short_sessions": sum(group.short_sessions for group in groups),
            "clicks": sum(group.clicks for group in groups),
            "tables": [dict(sorted(vocabulary.figures.items())) for vocabulary in vocabularies],
        }
        tables = zip(fields.tables, vocabularies, (fields.item, *fields.categorical), strict=True)
        SessionManifest(
            fields,
            [CategoricalFeature(name, own.size, column) for name, own, column in tables],
            numeric,
            str(_EPOCH + timedelta(first_day)),
            [Day(day, [*map(session_count, splits)]) for day, splits in numbered.items()],
            features[0].freq_threshold,
            features[0].max_size,
            [*earlier.extends, [*earlier.table_sizes.values()]] if earlier else [],
            statistics,
        ).write(self.folder)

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
        days: dict[int, list[list[Stretch]]],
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
                tasks.append(Task(path, session_count(stretches), write))
        work.run("Writing", _WRITING, tasks)


def _undated(work: Work) -> Path:
    return work.folder / "items.parquet"
