"""Splits within each user's history: leave-one-out, at the same two moments, or as given.

A user's row in a split is a start of the history. In validation and test it ends on the target.
"""

import dataclasses
from collections.abc import Iterator
from functools import partial
from itertools import starmap
from pathlib import Path

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.clicks.manifest import DenseFeature
from hpcrec.data.raw.config import LEAVE_ONE_OUT
from hpcrec.data.raw.text.cells import Cells
from hpcrec.data.raw.text.times import NO_TIME, parse_times, why_no_time
from hpcrec.data.sessions.features import Clicks, Encoded, as_lists
from hpcrec.data.sessions.folders import TEST, TRAIN, VALID
from hpcrec.data.sessions.manifest import SessionManifest, table_path
from hpcrec.errors import InputError
from hpcrec.prepare.clicks.parts import open_writer
from hpcrec.prepare.moments import Moments
from hpcrec.prepare.pack import Pack, PackWriter, read_json
from hpcrec.prepare.parsing import Chunk
from hpcrec.prepare.sessions import given
from hpcrec.prepare.sessions.chunks import read_dense
from hpcrec.prepare.sessions.groups import Group, Join, spans
from hpcrec.prepare.sessions.stages import SessionStages, statistics_of
from hpcrec.prepare.stages import PrepareRequest
from hpcrec.prepare.vocabulary.stages import Vocabulary, build_vocabularies
from hpcrec.prepare.work import Work, WorkItem

_COUNTING, _WRITING = 0.1, 0.15
_ROW_GROUP_USERS, _ROW_GROUP_EVENTS = 1 << 13, 1 << 19


class HistoryStages(SessionStages):
    """Counts only the training events, and makes no feature of the times."""

    IS_BY_DAY = False

    def __init__(self, request: PrepareRequest, paths: list[Path], earlier: SessionManifest | None):
        super().__init__(given.with_validation(request), paths, earlier)
        if self.config.split:
            raise InputError(
                f"--split takes only {LEAVE_ONE_OUT} here, as shares are for day folders. Leave it "
                "out."
            )
        self._moments: Array | None = given.MOMENTS if self.given_splits else None
        if self.log.split_at is not None:
            self._moments = self._read_moments(self.log.split_at)

    def encode(self, chunks: list[Chunk], skipped_rows: int, work: Work) -> SessionManifest | None:
        join: Join = Clicks.joined
        if self.given_splits:
            splits = [self.given_splits[chunk.layout.path] for chunk in chunks]
            join = partial(given.in_order, splits, self.config.validation_from, self.config.seed)
        fields, groups = self.fields, self._groups(chunks, join, work)
        paths = [group.beside("counts") for group in groups]
        cuts = [work.pack_task(g.beside("counts"), g.clicks, partial(self._cut, g)) for g in groups]
        work.run("Counting", 0, cuts)
        users, events = np.sum(work.world.share(partial(read_json, "sizes"), paths), 0).tolist()
        self._refuse_empty(users, events)
        if self.given_splits:
            repeats = work.world.share(partial(read_json, "repeats"), paths)
            given.refuse_repeated_histories(np.sum(repeats, 0).tolist(), users)
        features = [self._feature(table, groups, work) for table in range(len(fields.tables))]
        # Leave-one-out ranks every item of the log. At a moment, later items are not yet known.
        is_whole = self._moments is None and not self.config.freq_threshold
        path = table_path(self.folder, fields, 0)
        features[0] = dataclasses.replace(features[0], out=path, keeps_uncounted=is_whole)
        vocabularies = build_vocabularies(features, _COUNTING, work)
        parts = work.world.share(partial(read_json, "moments"), paths)
        numeric = self._scalings([*map(Moments.joined, zip(*parts, strict=True))])
        tasks = []
        for split, name in enumerate((TRAIN, VALID, TEST)):
            rows = partial(self._rows, split, vocabularies, numeric)
            write = partial(
                _write, starmap(rows, enumerate(groups)), self.folder / name, len(groups), work
            )
            tasks.append(WorkItem(self.folder / name, 1, write))
        work.run("Writing", _WRITING, tasks)
        if not work.world.is_root:
            return None
        statistics = statistics_of(chunks, skipped_rows, groups, vocabularies) | {
            "users": sum(count for group in groups for _, count in group.days),
            "users_by_split": users,
            "events_by_split": events,
        }
        name = given.NAME if self.given_splits else ",".join(self.log.split_at or [LEAVE_ONE_OUT])
        return SessionManifest(
            fields, self._categorical(vocabularies), numeric, "", [], features[0].freq_threshold,
            features[0].max_size, [], statistics, name,
        )  # fmt: skip

    def _read_moments(self, texts: tuple[str, ...]) -> Array:
        """Written like the log's times, or as ISO text."""
        fields, cells = self.fields, Cells.of(pa.array(texts))
        if not fields.time:
            raise InputError("--split-at needs times. Name their column in --time.")
        moments = parse_times(cells, fields.time_format, fields.time_unit)
        moments = np.where(moments == NO_TIME, parse_times(cells, None, fields.time_unit), moments)
        for text in np.array(texts)[moments == NO_TIME].tolist():
            why = why_no_time(text, fields.time_format, fields.time_unit)
            raise InputError(f"--split-at has {text!r}{why}")
        if len(moments) != 2 or moments[0] >= moments[1]:
            raise InputError(
                "--split-at takes the start of validation and then the later start of test, such "
                f"as 2024-01-01,2024-02-01. It got {','.join(texts)}."
            )
        return moments

    def _cut(self, group: Group, out: PackWriter) -> None:
        """Finds where each user's splits end, and counts the training events."""
        with Pack(group.path) as pack:
            ends, times = pack.read("ends"), pack.read("times")
            lengths = np.diff(ends)
            if self._moments is None:
                earlier = [np.maximum(lengths - held_out, 0) for held_out in (2, 1)]
            else:
                earlier = [
                    np.diff(np.append(0, np.cumsum(times < at))[ends]) for at in self._moments
                ]
            clicks = spans(ends[:-1], earlier[0])
            for table, (distinct, _) in enumerate(group.values):
                codes = pack.read("codes", table)[clicks].astype(np.int64)
                out.add("counts", np.bincount(codes, minlength=distinct))
            dense, items = read_dense(pack, 0, group.clicks), pack.read("codes", 0)
        reaches = np.array([*earlier, lengths])
        if self.given_splits:
            out.add_json("repeats", given.count_repeated_histories(items, ends[:-1], reaches))
        own = np.diff(reaches, axis=0, prepend=0)
        for reach, events in zip(reaches, own, strict=True):
            out.add("lengths", np.where(events, reach, 0))
        out.add_json("sizes", [np.count_nonzero(own, axis=1).tolist(), own.sum(1).tolist()])
        out.add_json("moments", [Moments.of(numbers[clicks]) for numbers in dense])

    def _refuse_empty(self, users: list[int], events: list[int]) -> None:
        if self.log.split_at is not None and not all(users):
            where = ("before", "between", "after")[users.index(0)]
            raise InputError(f"no event lies {where} the times of --split-at. Check them.")
        if events[0] == users[0]:
            raise InputError(
                "no user has two events for training, so there is nothing to learn. Check that "
                f"{self.fields.session} tells users apart, and {self.fields.item} items."
            )

    def _rows(
        self,
        split: int,
        vocabularies: list[Vocabulary],
        numeric: list[DenseFeature],
        number: int,
        group: Group,
    ) -> pa.Table:
        with Pack(group.path) as pack, Pack(group.beside("counts")) as cut:
            users = np.flatnonzero(lengths := cut.read("lengths", split))
            clicks = spans(pack.read("ends")[users], lengths[users])
            encoded = Encoded(
                pack.strings("sessions").take(users),
                lengths[users],
                pack.read("times")[clicks],
                None,
                [
                    v.ids_of(number)[pack.read("codes", i)[clicks]]
                    for i, v in enumerate(vocabularies)
                ],
                read_dense(pack, 0, group.clicks)[:, clicks],
            )
        return as_lists(encoded, self.fields.tables, numeric)


def _write(tables: Iterator[pa.Table], path: Path, count: int, work: Work) -> None:
    """Its row groups follow from the users alone, however the `count` tables divide them."""
    waiting = next(tables)
    with work.writing(path) as temporary, open_writer(temporary, waiting.schema) as writer:
        for done in range(1, count + 1):
            while len(waiting):
                first = waiting.slice(0, _ROW_GROUP_USERS).combine_chunks()
                ends = first[1].chunk(0).offsets.to_numpy()
                size = min(int(np.searchsorted(ends - ends[0], _ROW_GROUP_EVENTS)), len(first))
                if size == len(waiting) and done < count:
                    break
                writer.write_table(first.slice(0, size))
                waiting = waiting.slice(size)
            work.advance(done / count)
            waiting = pa.concat_tables([waiting, next(tables, waiting.slice(0, 0))])
