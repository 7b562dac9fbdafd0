"""What the training sessions of a group teach, and then any of its sessions as ids."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.clicks.manifest import DenseFeature
from hpcrec.data.sessions.features import Encoded, as_lists, log_ages
from hpcrec.data.sessions.manifest import SessionFields
from hpcrec.prepare.clicks.parts import open_writer
from hpcrec.prepare.moments import Moments
from hpcrec.prepare.pack import Pack, PackWriter
from hpcrec.prepare.sessions.chunks import read_dense
from hpcrec.prepare.sessions.first_seen import FirstSeen
from hpcrec.prepare.sessions.groups import Group, spans
from hpcrec.prepare.sessions.splits import SessionRange
from hpcrec.prepare.vocabulary.stages import Vocabulary
from hpcrec.prepare.work import Work

_ROW_GROUP_SESSIONS, _ROW_GROUP_CELLS = 1 << 13, 1 << 21


def count_values(group: Group, training: Sequence[SessionRange], out: PackWriter) -> None:
    with Pack(group.path) as pack:
        clicks = _clicks_of(training, pack)
        for table, (distinct, _) in enumerate(group.values):
            codes = pack.read("codes", table)[clicks].astype(np.int64)
            out.add("counts", np.bincount(codes, minlength=distinct))


def encode(
    number: int,
    group: Group,
    training: Sequence[SessionRange],
    vocabularies: Sequence[Vocabulary],
    first_seen: FirstSeen,
    out: PackWriter,
) -> None:
    with Pack(group.path) as pack:
        ids = [one.ids_of(number)[pack.read("codes", i)] for i, one in enumerate(vocabularies)]
        ages = log_ages(pack.read("times"), ids[0], first_seen.of(ids[0]))
        clicks, dense = _clicks_of(training, pack), read_dense(pack, 0, group.clicks)
    for column in ids:
        out.add("ids", column)
    out.add("ages", ages)
    out.add_json("moments", [Moments.of(numbers[clicks]) for numbers in (ages, *dense)])


def write_file(
    groups: Sequence[Group],
    stretches: Sequence[SessionRange],
    fields: SessionFields,
    numeric: Sequence[DenseFeature],
    path: Path,
    work: Work,
) -> None:
    """Its row groups follow from the sessions alone."""

    def table_of(own: Sequence[SessionRange]) -> pa.Table:
        tables = [as_lists(_read(groups[s.group], s), fields.tables, numeric) for s in own]
        return pa.concat_tables(tables).combine_chunks()

    assert fields.max_length is not None
    cells = fields.max_length * (len(fields.tables) + len(numeric))
    cut = list(_row_groups(stretches, min(_ROW_GROUP_SESSIONS, _ROW_GROUP_CELLS // cells + 1)))
    tables = map(table_of, cut or [[SessionRange(0, 0, 0)]])
    first = next(tables)
    with work.writing(path) as temporary, open_writer(temporary, first.schema) as writer:
        for done, table in enumerate(chain([first], tables) if cut else ()):
            work.advance(done / len(cut))
            writer.write_table(table)


def _row_groups(stretches: Sequence[SessionRange], size: int) -> Iterator[list[SessionRange]]:
    own, room = [], size
    for group, start, end in stretches:
        while start < end:
            taken = min(room, end - start)
            own.append(SessionRange(group, start, start + taken))
            start, room = start + taken, room - taken
            if not room:
                yield own
                own, room = [], size
    if own:
        yield own


def _read(group: Group, stretch: SessionRange) -> Encoded:
    with Pack(group.path) as pack, Pack(group.beside("encoded")) as encoded:
        ends = pack.read("ends", 0, stretch.start, stretch.end + 1)
        start, end = int(ends[0]), int(ends[-1])
        return Encoded(
            pack.strings("sessions", 0, stretch.start, stretch.end),
            np.diff(ends),
            pack.read("times", 0, start, end),
            encoded.read("ages", 0, start, end),
            [encoded.read("ids", table, start, end) for table in range(len(group.values))],
            read_dense(pack, start, end),
        )


def _clicks_of(stretches: Sequence[SessionRange], pack: Pack) -> Array:
    starts, ends = pack.read("ends")[np.array(stretches, np.int64).reshape(-1, 3)[:, 1:].T]
    return spans(starts, ends - starts)
