"""Multi-hot data made from one-hot data, as in MLPerf's DLRM-DCNv2.

A bag holds the sample's id, and then ids that follow from the table, that id and their position.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np

from hpcrec.arrays import Array
from hpcrec.batch import sample_dtype
from hpcrec.data.clicks.frequencies import Frequencies, merge_tables
from hpcrec.data.loader.source import Source
from hpcrec.data.tally import Tally
from hpcrec.errors import InputError
from hpcrec.jit import kernel
from hpcrec.jit.hashing import mix
from hpcrec.schema import Schema


class MultiHot:
    def __init__(self, one_hot: Schema, sizes: tuple[int, ...], distribution: str) -> None:
        if one_hot.bag_sizes or one_hot.histories:
            raise InputError("The dataset has multi-hot features already. Drop --multi-hot-sizes.")
        if len(sizes) != len(one_hot.categorical):
            raise InputError(
                f"--multi-hot-sizes has {len(sizes)} sizes. Give {len(one_hot.categorical)}, "
                "one for each categorical feature."
            )
        self.schema = dataclasses.replace(one_hot, bag_sizes=sizes)
        self.dtype = sample_dtype(self.schema)
        self.distribution = distribution
        self._tables = np.array([range(len(sizes)), sizes, one_hot.table_sizes], np.int64).T.copy()

    def expand(self, one_hot: Array) -> Array:
        samples = np.empty(len(one_hot), self.dtype)
        for field in ("position", "label", "dense", *self.schema.metric_columns):
            samples[field] = one_hot[field]
        _derive(one_hot["ids"], self._tables, self.distribution == "pareto", samples["ids"])
        return samples

    def frequencies(self, one_hot: Frequencies, limit: int) -> Frequencies:
        """Every id in a bag occurs as often as the id that the bag is made from."""
        bag_sizes = np.array(self.schema.bag_sizes)[one_hot.tables]
        needed = np.cumsum(bag_sizes) - bag_sizes < limit

        def of_table(table: int) -> tuple[Array, Array]:
            own, tally = needed & (one_hot.tables == table), Tally()
            bags = self.of_ids(table, one_hot.ids[own])
            tally.add(bags.reshape(-1), np.repeat(one_hot.counts[own], bags.shape[1]))
            return tally.totals()

        return merge_tables(map(of_table, range(len(self.schema.categorical))), limit)

    def of_ids(self, table: int, ids: Array) -> Array:
        """[ids, bag size]"""
        bags = np.empty((len(ids), self.schema.bag_sizes[table]), np.int64)
        pareto = self.distribution == "pareto"
        _derive(ids.astype(np.int64)[:, None], self._tables[table : table + 1], pareto, bags)
        return bags


class MultiHotSource:
    def __init__(self, one_hot: Source, bags: MultiHot) -> None:
        self.dtype = bags.dtype
        self.group_rows = one_hot.group_rows
        self._one_hot = one_hot
        self._bags = bags

    def read(self, group: int) -> Iterator[Array]:
        return map(self._bags.expand, self._one_hot.read(group))


@kernel
def _derive(ids: Array, tables: Array, pareto: bool, bags: Array) -> None:
    """`tables` has a number, a bag size and a table size for each column of `ids`.

    Trained rows depend on these ids: never change them.
    """
    for i in range(len(ids)):
        first = 0
        for column in range(len(tables)):
            table, width, size = tables[column, 0], tables[column, 1], tables[column, 2]
            bags[i, first] = ids[i, column]
            start = mix(mix(table) + np.uint64(ids[i, column]))
            for position in range(1, width):
                bits = mix(start + np.uint64(position))
                if pareto:  # Of shape 0.25, as in TorchRec. The fourth power is below 2**63.
                    inverse = 1 / (2e-5 + (1 - 2e-5) * (bits >> np.uint64(11)) / 2.0**53)
                    bits = np.uint64(inverse * inverse * inverse * inverse - 1)
                bags[i, first + position] = bits % np.uint64(size)
            first += width
