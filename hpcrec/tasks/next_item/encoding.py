"""A log's clicks as a model's sessions, exactly as `prepare` would store them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.raw.text.cells import Cells
from hpcrec.data.sessions.features import Clicks, featurize
from hpcrec.data.sessions.item_features import ItemFeatures
from hpcrec.data.sessions.manifest import BY_DAY, FIRST_SEEN, read_session_manifest
from hpcrec.data.unseen_shares import UnseenValues, usual_shares
from hpcrec.data.vocabulary_index import VocabularyIndex
from hpcrec.errors import InputError
from hpcrec.inference.columns import IdColumn
from hpcrec.inference.description import VOCABULARY, index_path
from hpcrec.storage.tensor_files import TensorFile

ORDER = "order"  # Of a click in the input, and of a session's first one.


class SessionEncoder:
    def __init__(self, folder: Path) -> None:
        if (manifest := read_session_manifest(folder / VOCABULARY)) is None:
            raise InputError(f"{folder / VOCABULARY} is not whole. Copy or export it again.")
        # The last place of a prepared session is its target's, so no history was longer than this.
        longest = manifest.reading.max_length
        self.longest = longest and longest - 1
        self.fields = replace(manifest.reading, max_length=None)  # All may have to be excluded.
        self.manifest = replace(manifest, reading=self.fields)
        self.indexes = {
            column: VocabularyIndex(index_path(folder, f"table_{table}"))
            for table, column in enumerate(manifest.table_sizes)
        }
        names = zip((self.fields.item, *self.fields.tables[1:]), self.indexes.values(), strict=True)
        self.id_columns = [IdColumn(name, index.size, index) for name, index in names]
        self.item_features = ItemFeatures.stored(folder, self.fields)
        self.first_seen: Array = np.empty(0, np.int64)
        if manifest.split == BY_DAY:
            self.first_seen = TensorFile(index_path(folder, FIRST_SEEN), True).tensors[FIRST_SEEN]

    def as_table(self, clicks: Clicks, first: int, kept: list[pa.Array]) -> pa.Table:
        """`first` is the first click's place in the input."""
        order = first + np.arange(len(clicks.times))
        columns = [clicks.sessions, clicks.times, *clicks.values, *clicks.dense, *kept]
        return pa.table([order, *columns], [ORDER, *map(str, range(len(columns)))])

    def sessions(self, table: pa.Table, unseen: UnseenValues) -> pa.Table:
        """Of whole sessions' clicks, in order. Their last clicks' kept columns come last."""
        order, sessions, times, *others = (column.combine_chunks() for column in table.columns)
        tables = 1 + len(self.fields.categorical)
        read = tables + len(self.fields.dense)
        dense = np.array([column.to_numpy() for column in others[tables:read]], np.float32)
        clicks = Clicks(
            sessions, times.to_numpy(), others[:tables], dense.reshape(read - tables, len(table))
        )
        if self.item_features is not None:
            clicks = self.item_features.added_to(clicks)
        indexes = list(self.indexes.values())

        def ids_of(number: int, values: pa.Array) -> Array:
            name, index = self.id_columns[number].name, indexes[number]
            ids = index.ids_of(cells := Cells.of(values))
            unseen.note(name, cells, ids, index, usual_shares(self.manifest).get(name))
            return ids

        lists, last = featurize(clicks, self.manifest, ids_of, self.first_seen.take)
        _, firsts = np.unique(sessions.dictionary_encode().indices.to_numpy(), return_index=True)
        lists = lists.add_column(0, ORDER, order.take(firsts))
        for number, column in enumerate(others[read:]):
            lists = lists.append_column(str(number), column.take(last))
        return lists
