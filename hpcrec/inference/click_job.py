"""Scores a source of click rows, unit by unit."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from hpcrec.data.raw.rows import refuse_faults
from hpcrec.errors import InputError
from hpcrec.inference.click_scorer import ClickScorer
from hpcrec.inference.config import PredictConfig
from hpcrec.inference.inputs import Source, Unit
from hpcrec.inference.scorer import SKIP_ADVICE, Scored, Tally


class ClickJob:
    columns = pa.schema({"probability": pa.float64()})

    def __init__(self, scorer: ClickScorer, config: PredictConfig) -> None:
        if config.top_k is not None:
            raise InputError("--top-k is for session models, and this one scores clicks. Drop it.")
        self._scorer, self._config = scorer, config
        self._encoder = scorer.encoder(config.encoded)
        self.finder = self._encoder.finder

    def schema(self, source: Source) -> pa.Schema:
        return pa.schema([*source.kept, *self.columns])

    def tasks(self, source: Source) -> Iterator[Callable[[], Scored]]:
        return (partial(self._score, source, unit) for unit in source.units())

    def _score(self, source: Source, unit: Unit) -> Scored:
        tables, tally = [self.schema(source).empty_table()], Tally()
        for block in unit.blocks():
            rows = self._encoder.encode(block, unit.places)
            if self._config.bad_rows == "fail":
                refuse_faults(block, rows.faults, SKIP_ADVICE)
            good = ~np.isin(block.row_lines, list(rows.faults))
            kept = [column.filter(good) for column in source.kept_columns(block).values()]
            columns = [*kept, self._scorer.probabilities(rows)]
            tables.append(pa.table(columns, schema=tables[0].schema))
            tally.add(Tally.of(block, len(rows), rows.faults, rows.unseen))
        return Scored(pa.concat_tables(tables), tally)
