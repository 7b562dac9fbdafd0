"""Scores a source of click rows, unit by unit."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

from hpcrec.comm.world import World
from hpcrec.data.raw.rows import refuse_faults
from hpcrec.errors import InputError
from hpcrec.inference.click_scorer import ClickScorer
from hpcrec.inference.config import PredictConfig, SpellingConfig
from hpcrec.inference.inputs import Source, Unit
from hpcrec.inference.scorer import SKIP_ADVICE, Scored, Tally, Task


class ClickJob:
    columns = pa.schema({"probability": pa.float64()})
    scores_each_row = True
    keep_if_there: tuple[str, ...] = ()

    def __init__(
        self, scorer: ClickScorer, config: PredictConfig, spelling: SpellingConfig
    ) -> None:
        if config.top_k is not None:
            raise InputError("--top-k is for session models, and this one scores clicks. Drop it.")
        self._scorer, self._config = scorer, config
        self._encoder = scorer.encoder(config.encoded, spelling)
        self.finder, self.keep = self._encoder.finder, config.keep

    def schema(self, source: Source) -> pa.Schema:
        return pa.schema([*source.kept, *self.columns])

    def tasks(self, source: Source, scratch: Path | None, world: World) -> Iterator[Task]:
        return (partial(self._score, source, unit) for unit in source.units())

    def _score(self, source: Source, unit: Unit) -> Scored:
        tables, tally = [self.schema(source).empty_table()], Tally()
        for block in unit.blocks():
            rows = self._encoder.encode(block, unit.places)
            if self._config.bad_rows == "fail":
                refuse_faults(block, rows.faults, SKIP_ADVICE)
            columns = [*source.kept_columns(block, rows.faults), self._scorer.probabilities(rows)]
            tables.append(pa.table(columns, schema=tables[0].schema))
            tally.add(Tally.of(block, len(rows), rows.faults))
            tally.unseen.update(rows.unseen)
        return Scored(pa.concat_tables(tables), tally)
