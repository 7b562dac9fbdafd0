"""Any rows of the chunks, as they are stored."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.clicks.manifest import CategoricalFeature, DenseFeature
from hpcrec.data.raw.dense import standardize
from hpcrec.prepare.clicks.chunks import read_codes
from hpcrec.prepare.pack import Pack
from hpcrec.prepare.parsing import Chunk
from hpcrec.prepare.vocabulary.stages import Vocabulary
from hpcrec.schema import LABEL, NO_ID


class Encoder:
    """Rows travel as a matrix of [columns, rows] 32-bit cells, with bags padded by NO_ID."""

    def __init__(
        self,
        chunks: Sequence[Chunk],
        dense: Sequence[DenseFeature],
        categorical: Sequence[CategoricalFeature],
        vocabularies: Sequence[Vocabulary],
    ) -> None:
        self._chunks, self._dense, self._categorical = chunks, dense, categorical
        self._vocabularies = vocabularies
        self._borders = np.array([0, *accumulate(chunk.rows for chunk in chunks)])
        widths = (feature.bag_size or 1 for feature in categorical)
        self._columns = list(accumulate(widths, initial=1 + len(dense)))
        self.width = self._columns[-1]
        self._chunk_in_hand, self._ids = -1, list[Array]()

    def encode(self, start: int, end: int) -> Array:
        cells, row = np.empty((self.width, end - start), np.int32), start
        while row < end:
            chunk = int(np.searchsorted(self._borders, row, "right")) - 1
            first, stop = int(self._borders[chunk]), min(end, int(self._borders[chunk + 1]))
            self._fill(cells[:, row - start : stop - start], chunk, row - first, stop - first)
            row = stop
        return cells

    def as_table(self, cells: Array) -> pa.Table:
        columns = {LABEL: pa.array(cells[0])}
        for i, numeric in enumerate(self._dense, 1):
            columns[numeric.name] = pa.array(cells[i].view(np.float32))
        for feature, first in zip(self._categorical, self._columns, strict=False):
            if feature.bag_size is None:
                columns[feature.name] = pa.array(cells[first])
                continue
            bags = cells[first : first + feature.bag_size].T
            ends = np.cumsum(np.concatenate([[0], (bags != NO_ID).sum(axis=1)]), dtype=np.int32)
            columns[feature.name] = pa.ListArray.from_arrays(ends, bags[bags != NO_ID])
        # Columns that cannot be null are quicker to write.
        fields = [pa.field(name, array.type, nullable=False) for name, array in columns.items()]
        return pa.table(columns, pa.schema(fields))

    def _fill(self, cells: Array, chunk: int, start: int, end: int) -> None:
        if chunk != self._chunk_in_hand:
            self._ids = [vocabulary.ids_of(chunk) for vocabulary in self._vocabularies]
            self._chunk_in_hand = chunk
        with Pack(self._chunks[chunk].path) as pack:
            cells[0] = pack.read("labels", 0, start, end)
            for i, feature in enumerate(self._dense):
                scaled = pack.read("dense", i, start, end)
                cells[1 + i] = standardize(scaled[None], [feature])[0].view(np.int32)
            for table, ids in enumerate(self._ids):
                codes, sizes = read_codes(pack, table, start, end)
                own = cells[self._columns[table] : self._columns[table + 1]]
                if sizes is None:
                    own[0] = ids.take(codes)
                else:
                    own[:] = NO_ID
                    own.T[np.arange(len(own)) < sizes[:, None]] = ids.take(codes)
