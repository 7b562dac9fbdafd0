"""Scores a source of sessions: encoded ones as they come, and raw clicks once they are grouped."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.comm.world import World
from hpcrec.data.raw.own_tables import NameFinder, matching
from hpcrec.data.raw.rows import refuse_faults
from hpcrec.data.raw.session_rows import finder_of, read_clicks, session_keys
from hpcrec.data.raw.text.cells import Cells
from hpcrec.data.raw.text.layout import Finder
from hpcrec.data.sessions.manifest import SESSION_ID
from hpcrec.errors import InputError
from hpcrec.inference.config import DEFAULT_TOP_K, PredictConfig, SpellingConfig
from hpcrec.inference.predict.buckets import Buckets
from hpcrec.inference.predict.input_checks import refuse_lost_text
from hpcrec.inference.predict.inputs import InputSource, Unit
from hpcrec.inference.scorer import SKIP_ADVICE, Scored, Task, UnseenCounts
from hpcrec.inference.vectors import VECTOR, vector_column
from hpcrec.models.sessions.prompts import Sessions
from hpcrec.models.sessions.ranking import NO_ITEM
from hpcrec.schema import Schema
from hpcrec.storage.arrow_files import arrow_file
from hpcrec.tasks.next_item.encoding import ORDER, SessionEncoder
from hpcrec.tasks.next_item.predictions import listed
from hpcrec.tasks.next_item.records import unpack
from hpcrec.tasks.next_item.scorer import BATCH_SESSIONS, SessionScorer
from hpcrec.tasks.next_item.seen import seen_items

_BUCKET_BYTES, _BUCKET_CLICKS = 8 << 20, 1 << 17


class SessionJob:
    scores_each_row = False
    encoded_schema: Schema | None = None

    def __init__(
        self, scorer: SessionScorer, config: PredictConfig, spelling: SpellingConfig
    ) -> None:
        self._scorer, self._config = scorer, config
        self._encoder = None if config.encoded else scorer.encoder
        self._columns = scorer.records.columns
        given = config.exclude_seen
        self._excludes_seen = scorer.excludes_seen if given is None else given
        self._items = scorer.id_columns[0].index
        item = pa.int64() if self._items is None else pa.string()
        self._k = config.top_k or (0 if config.vectors else DEFAULT_TOP_K)
        ranked = [("items", pa.list_(item)), ("scores", pa.list_(pa.float64()))]
        self.columns = pa.schema([*ranked * bool(self._k), *[VECTOR] * config.vectors])
        self.keep = tuple(name for name in config.keep if name != SESSION_ID)
        self.keep_if_there: tuple[str, ...] = () if self._encoder else (SESSION_ID,)
        self.finder: Finder = NameFinder(tuple(self._columns.names))
        self.rules = spelling.dialect_over(self._encoder.fields if self._encoder else None)
        if self._encoder is None:
            spelling.applied_to(None)
        else:
            self._fields = spelling.applied_to(self._encoder.fields)
            self.finder = finder_of(self._fields)
            if SESSION_ID in config.keep and not matching(SESSION_ID, [self._fields.session]):
                raise InputError(
                    f"the output's {SESSION_ID} is the column {self._fields.session}. Take "
                    f"{SESSION_ID} out of --keep."
                )

    def schema(self, source: InputSource) -> pa.Schema:
        named = [(SESSION_ID, pa.string())] if self._encoder else []
        return pa.schema([*named, *source.kept, *self.columns])

    def tasks(self, source: InputSource, scratch: Path | None, world: World) -> Iterator[Task]:
        """Collective. Rank 0 groups a large log in the folder `scratch`, which all can read."""
        if (encoder := self._encoder) is None:
            yield from (partial(self._score_encoded, source, unit) for unit in source.units())
            return
        tally = UnseenCounts()
        clicks = self._clicks(encoder, source, tally)
        if scratch is None or source.text_bytes <= _BUCKET_BYTES:
            if tables := list(clicks):
                sessions = encoder.sessions(pa.concat_tables(tables), tally.unseen)
                for batch in sessions.to_batches(BATCH_SESSIONS):
                    yield partial(self._score_grouped, source, batch)
        else:
            buckets = source.text_bytes // _BUCKET_BYTES + 1
            if world.from_root(lambda: _group(encoder, clicks, buckets, scratch, tally)):
                with arrow_file(scratch / "sessions") as file:
                    for batch in pa.ipc.open_stream(file):
                        yield partial(self._score_grouped, source, batch)
        # As many as there are ranks, so that rank 0 gets one.
        nothing = Scored(
            self.schema(source).empty_table(), tally if world.is_root else UnseenCounts()
        )
        yield from [lambda: nothing] * world.size

    def _clicks(
        self, encoder: SessionEncoder, source: InputSource, tally: UnseenCounts
    ) -> Iterator[pa.Table]:
        for block in (block for unit in source.units() for block in unit.blocks()):
            clicks, faults = read_clicks(block, self._fields)
            if self._config.bad_rows == "fail":
                refuse_faults(block, faults, SKIP_ADVICE)
            in_log = islice(encoder.indexes.values(), 1 + len(self._fields.categorical))
            for place, index in enumerate(in_log, 2):
                refuse_lost_text(block, place, self._fields.columns[place], index)
            if len(clicks.times):
                yield encoder.as_table(clicks, tally.rows, source.kept_columns(block, faults))
            tally.add(UnseenCounts.of(block, len(clicks.times), faults))

    def _score_grouped(self, source: InputSource, batch: pa.RecordBatch) -> Scored:
        kept = batch.columns[batch.num_columns - len(source.kept) :]
        columns = [batch[SESSION_ID], *kept, *self._ranked(batch, Path("the sessions"), 0)]
        return Scored(pa.table(columns, schema=self.schema(source)), UnseenCounts())

    def _score_encoded(self, source: InputSource, unit: Unit) -> Scored:
        tables, tally, names = (
            [self.schema(source).empty_table()],
            UnseenCounts(),
            self._columns.names,
        )
        for block in unit.blocks():
            if any(isinstance(column, Cells) for column in block.columns):
                raise InputError(f"{unit.path} is text. Give encoded sessions as Parquet lists.")
            rows = pa.record_batch(block.columns[: len(names)], names)
            self._columns.check(rows.schema, unit.path)
            kept, first = source.kept_columns(block, {}), block.end - len(rows)
            for start in range(0, len(rows), BATCH_SESSIONS):
                ranked = self._ranked(rows.slice(start, BATCH_SESSIONS), unit.path, first + start)
                columns = [*(column.slice(start, BATCH_SESSIONS) for column in kept), *ranked]
                tables.append(pa.table(columns, schema=tables[0].schema))
            tally.add(UnseenCounts.of(block, len(rows), {}))
        return Scored(pa.concat_tables(tables), tally)

    def _ranked(self, batch: pa.RecordBatch, path: Path, first_row: int) -> list[pa.Array]:
        """A session without any item gets empty lists, and no vector."""
        records = self._scorer.records.decode(batch, path, first_row + 1)
        filled = records["length"] > 0
        sessions = unpack(records[filled])
        columns = self._best_items(batch, filled, sessions) if self._k else []
        if self._config.vectors:
            vectors = self._scorer.query_vectors(sessions) if filled.any() else np.empty((0, 0))
            columns.append(vector_column(vectors, filled))
        return columns

    def _best_items(
        self, batch: pa.RecordBatch, filled: Array, sessions: Sessions
    ) -> list[pa.Array]:
        k = self._k
        ids, scores = np.full((len(batch), k), NO_ITEM), np.zeros((len(batch), k))
        if filled.any():
            items = batch[self._columns.categorical[0]]
            seen = seen_items(items)[filled] if self._excludes_seen else None
            ranking = self._scorer.rank(sessions, k, seen)
            ids[filled], scores[filled] = ranking.ids, ranking.scores
        return list(listed(ids, scores, self._items).values())


def _group(
    encoder: SessionEncoder,
    clicks: Iterator[pa.Table],
    count: int,
    scratch: Path,
    tally: UnseenCounts,
) -> bool:
    """A session's clicks may lie anywhere. Gives whether there were any."""
    by_session, by_order = Buckets(scratch / "by_session"), Buckets(scratch / "by_order")
    for table in clicks:
        by_session.add(session_keys(table[1].combine_chunks(), 0) % np.uint64(count), table)
    schema = None
    for table in by_session.drain():
        sessions = encoder.sessions(table, tally.unseen)
        by_order.add(sessions[ORDER].to_numpy() // _BUCKET_CLICKS, sessions)
        schema = sessions.schema
    if schema is not None:
        file = arrow_file(scratch / "sessions", "wb")
        with file, pa.ipc.new_stream(file, schema) as writer:
            for table in by_order.drain():
                writer.write_table(table.sort_by(ORDER).combine_chunks(), BATCH_SESSIONS)
    return schema is not None
