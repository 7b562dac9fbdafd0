"""Any rows of the chunks, as they are stored."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.clicks.manifest import CategoricalFeature, DenseFeature, schema_of
from hpcrec.data.raw.dense import standardize
from hpcrec.prepare.clicks.chunks import read_codes, read_history
from hpcrec.prepare.clicks.outcomes import OutcomeEncoder
from hpcrec.prepare.pack import Pack
from hpcrec.prepare.parsing import Chunk
from hpcrec.prepare.read_ahead import ReadAhead
from hpcrec.prepare.vocabulary.stages import Vocabulary
from hpcrec.schema import NO_ID
from hpcrec.storage.page_cache import forget


class Encoder:
    """Rows travel as a matrix of [columns, rows] 32-bit cells, with bags padded by NO_ID."""

    def __init__(
        self,
        chunks: Sequence[Chunk],
        dense: Sequence[DenseFeature],
        categorical: Sequence[CategoricalFeature],
        vocabularies: Sequence[Vocabulary],
        columns: dict[str, Any],
        read_ahead: ReadAhead | None,
    ) -> None:
        """The features and columns are as in the manifest."""
        self.schema = schema = schema_of(dense, categorical, columns)
        self._paths, self._dense = [chunk.path for chunk in chunks], dense
        self._singles = {feature.name for feature in categorical if feature.bag_size is None}
        self._vocabularies = vocabularies
        self._borders = np.array([0, *accumulate(chunk.rows for chunk in chunks)])
        self._outcomes = OutcomeEncoder(schema, chunks, self._borders)
        first = self._outcomes.width + len(dense)
        self._columns = list(accumulate(schema.feature_widths, initial=first))
        self.width = self._columns[-1]
        self._chunk_in_hand, self._ids = -1, list[Array]()
        self._read_ahead = read_ahead
        self._byte_borders = [0, *accumulate(chunk.notes["row_bytes"] for chunk in chunks)]

    def encode(self, start: int, end: int) -> Array:
        cells, row = np.empty((self.width, end - start), np.int32), start
        while row < end:
            chunk = int(np.searchsorted(self._borders, row, "right")) - 1
            first, stop = int(self._borders[chunk]), min(end, int(self._borders[chunk + 1]))
            self._fill(cells[:, row - start : stop - start], chunk, row - first, stop - first)
            if stop == self._borders[chunk + 1]:
                forget(self._paths[chunk])
            row = stop
        return cells

    def as_table(self, cells: Array, is_held_out: bool) -> pa.Table:
        columns = self._outcomes.labels(cells)
        nullable = {*self.schema.kept_columns, *(columns if len(columns) > 1 else ())}
        for i, numeric in enumerate(self._dense, self._outcomes.width):
            columns[numeric.name] = pa.array(cells[i].view(np.float32))
        for name, (first, end) in zip(self.schema.features, pairwise(self._columns), strict=True):
            if name in self._singles:
                columns[name] = pa.array(cells[first])
                continue
            bags = cells[first:end].T
            ends = np.cumsum(np.concatenate([[0], (bags != NO_ID).sum(axis=1)]), dtype=np.int32)
            columns[name] = pa.ListArray.from_arrays(ends, bags[bags != NO_ID])
        columns |= self._outcomes.others(cells, with_kept=is_held_out)
        # Columns that cannot be null are quicker to write.
        fields = [pa.field(name, array.type, name in nullable) for name, array in columns.items()]
        return pa.table(columns, pa.schema(fields))

    def _fill(self, cells: Array, chunk: int, start: int, end: int) -> None:
        if chunk != self._chunk_in_hand:
            if self._read_ahead:
                self._read_ahead.reach(chunk, self._paths, self._byte_borders)
            self._ids = [vocabulary.ids_of(chunk) for vocabulary in self._vocabularies]
            self._chunk_in_hand = chunk
        with Pack(self._paths[chunk]) as pack:
            self._outcomes.fill(cells, pack, chunk, start, end)
            first, tables = self._outcomes.width, len(self._ids)
            for i, feature in enumerate(self._dense):
                scaled = pack.read("dense", i, start, end)
                cells[first + i] = standardize(scaled[None], [feature])[0].view(np.int32)
            for place, table in enumerate(self.schema.feature_tables):
                if place < tables:
                    codes, sizes = read_codes(pack, table, start, end)
                else:
                    codes, sizes = read_history(pack, place - tables, start, end)
                ids, own = self._ids[table], cells[self._columns[place] : self._columns[place + 1]]
                if sizes is None:
                    own[0] = ids.take(codes)
                else:
                    own[:] = NO_ID
                    own.T[np.arange(len(own)) < sizes[:, None]] = ids.take(codes)
