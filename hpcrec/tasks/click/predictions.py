"""The columns of predictions, and the file that --save-predictions writes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.metrics import probabilities_of
from hpcrec.schema import LABEL, MISSING_LABEL, PROBABILITY, Schema, columns_by_label
from hpcrec.storage.arrow_files import ParquetWriter


def spread(by_label: Array) -> list[Array]:
    """[rows] or [rows, labels] as the columns that `columns_by_label` names."""
    columns = list(by_label.T) if by_label.ndim > 1 else [by_label]
    return [columns[0], *columns] if len(columns) > 1 else columns


class PredictionsFile:
    def __init__(self, path: Path, schema: Schema, kept: Iterator[pa.RecordBatch]) -> None:
        """`kept` has the kept columns of the split's rows, in order."""
        self._kept = kept
        self._names = [*columns_by_label(LABEL, schema.labels)]
        self._names += [*columns_by_label(PROBABILITY, schema.labels), *schema.kept]
        self._unused = next(kept, None) if schema.kept else None
        types: Sequence[pa.DataType] = [pa.string()] * len(schema.kept)
        if self._unused is not None:
            types = self._unused.schema.types
        each = (len(self._names) - len(types)) // 2
        types = [*[pa.int32()] * each, *[pa.float64()] * each, *types]
        self._writer = ParquetWriter(path, pa.schema(zip(self._names, types, strict=True)))

    def write(self, scores: Array) -> None:
        if not len(scores):
            return
        labels = spread(scores["label"].astype(np.int32))
        columns = [pa.array(one, mask=one == MISSING_LABEL) for one in labels]
        columns += [*spread(probabilities_of(scores["logit"])), *self._next_kept(len(scores))]
        self._writer.write_table(pa.table(columns, self._names))

    def close(self) -> None:
        self._writer.close()

    def _next_kept(self, rows: int) -> list[pa.ChunkedArray]:
        if self._unused is None:
            return []
        batches = [self._unused]
        while (extra := sum(map(len, batches)) - rows) < 0:
            batches.append(next(self._kept))
        self._unused = batches[-1].slice(len(batches[-1]) - extra)
        return list(pa.Table.from_batches(batches).slice(0, rows).columns)
