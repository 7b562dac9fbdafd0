"""The tables behind a dataset's categorical features, and the keys of their ids.

Feature f has table f. If it is split (Shi et al., arXiv 1909.02107) that is its quotient table,
and its remainder table follows those of all features. A history has the keys of its candidate.
Nothing here knows of ranks or caches.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.config import TableConfig
from hpcrec.embedding.keys import IdColumns, Keys, pack_keys
from hpcrec.embedding.table import Table
from hpcrec.schema import NO_ID, Schema

_LEAST_WIDTH = 4


class Bags(NamedTuple):
    """How the rows of a batch's keys add up. Bag s * vectors + v is vector v of sample s."""

    # Puts the rows in three runs: whole ids, quotients, remainders. None if all are whole.
    order: Array | None
    split_ids: int
    bags: Array  # Of the whole ids, and then of the split ones.


class FeatureTables:
    def __init__(
        self, schema: Schema, dimension: int, config: TableConfig, first_sizes: Sequence[int] = ()
    ) -> None:
        """A table that has grown keeps the scale, the width and the split of its first size."""
        self.config = config
        self.dimension = dimension
        self.features = len(sizes := schema.table_sizes)
        self.one_hot = not (schema.bag_sizes or schema.histories)
        self.histories, self.history_length = schema.histories, schema.history_length
        # A sample has a vector for each feature, and then for each place in each history.
        self.vectors = self.features + len(self.histories) * self.history_length
        self._column_feature = np.array(schema.id_tables, np.int64)
        self._column_vector = np.repeat(
            np.arange(self.vectors), [*schema.bag_sizes, *[1] * self.vectors][: self.vectors]
        )
        limit, collisions = config.qr_threshold or math.inf, config.qr_collisions
        first_sizes = first_sizes or sizes
        self.split = [feature for feature, size in enumerate(first_sizes) if size > limit]
        self.needs_pooling = bool(self.split) or not self.one_hot  # Else each key is a vector.
        self.tables: list[Table] = []
        remainders: list[Table] = []
        uses = np.bincount(self._column_feature).tolist()
        for size, first, ids in zip(sizes, first_sizes, uses, strict=True):
            width = _width(first, dimension, config)
            scale = config.embedding_init_range or math.sqrt(1 / first)
            rows = -(-size // collisions) if first > limit else size
            self.tables.append(Table(rows, width, scale, ids_per_sample=ids))
            if first > limit:
                # A factor of variance 1 leaves the product as spread as a whole table's row.
                scale = math.sqrt(3) if config.qr_operation == "mult" else scale
                remainders.append(Table(min(size, collisions), width, scale, ids_per_sample=ids))
        self.tables += remainders
        self.rows = sum(table.rows for table in self.tables)
        self._remainder_table = np.zeros(self.features, np.int64)  # 0 for none.
        self._remainder_table[self.split] = self.features + np.arange(len(self.split))
        self._split_columns = np.flatnonzero(self._remainder_table[self._column_feature])

    def describe(self) -> str:
        widths = sorted({table.width for table in self.tables} or {self.dimension}, reverse=True)
        split = f" ({len(self.split)} split by quotient and remainder)" if self.split else ""
        return (
            f"{self.features}{split} with {self.rows:,} rows of dimension "
            f"{','.join(map(str, widths))}"
        )

    def keys(self, ids: Array) -> Array:
        """[samples, columns] ids to keys, sample by sample. Padding has none."""
        keys = self._key_matrix(ids)
        return keys.reshape(-1) if self.one_hot else keys[self._present(ids)]

    def keys_to_request(self, ids: Array) -> Keys:
        """The same, in the form that the engine takes fastest."""
        return self.keys(ids) if self.needs_pooling else IdColumns(self._column_feature, ids)

    def keys_of_features(self, features: Array, ids: Array) -> tuple[Array, Array]:
        """The keys of ids of any features, and which of the ids each is for."""
        split = np.flatnonzero(self._remainder_table[features])
        keys = pack_keys(features, ids)
        keys[split], remainders = self._split_keys(features[split], ids[split])
        return np.concatenate([keys, remainders]), np.concatenate([np.arange(len(ids)), split])

    def bags(self, ids: Array) -> Bags:
        present, columns = self._present(ids), len(self._column_feature)
        bags = np.arange(len(ids))[:, None] * self.vectors + self._column_vector
        if not self.split:
            return Bags(None, 0, bags[present])
        places = present.cumsum().reshape(present.shape) - 1
        whole = np.setdiff1d(np.arange(columns), self._split_columns)
        runs = whole, self._split_columns, np.arange(columns, present.shape[1])
        order = [places[:, run][present[:, run]] for run in runs]
        in_runs = np.concatenate([bags[:, run][present[:, run]] for run in runs[:2]])
        return Bags(np.concatenate(order), len(order[-1]), in_runs)

    def _key_matrix(self, ids: Array) -> Array:
        """A column for each of the ids, and then one for each remainder."""
        keys, split = pack_keys(self._column_feature, ids), self._split_columns
        if not self.split:
            return keys
        keys[:, split], remainders = self._split_keys(self._column_feature[split], ids[:, split])
        return np.concatenate([keys, remainders], 1)

    def _present(self, ids: Array) -> Array:
        """Which entries of the key matrix are no padding."""
        present = ids != NO_ID
        return np.concatenate([present, present[:, self._split_columns]], 1)

    def _split_keys(self, features: Array, ids: Array) -> tuple[Array, Array]:
        quotients, remainders = np.divmod(ids, self.config.qr_collisions)
        others = self._remainder_table[features]
        return pack_keys(features, quotients), pack_keys(others, remainders)


def _width(size: int, dimension: int, config: TableConfig) -> int:
    """A power of the size (Ginart et al., arXiv 1909.11810), rounded to whole halvings."""
    excess = max(1, size / (config.mixed_dim_threshold or size))
    halvings = round(config.mixed_dim_temperature * math.log2(excess))
    return max(dimension >> halvings, min(dimension, _LEAST_WIDTH))
