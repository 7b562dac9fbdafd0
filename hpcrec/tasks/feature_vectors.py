"""From the rows of a batch's keys to one vector for each feature: combined, pooled, projected."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from hpcrec.arrays import Array
from hpcrec.tasks.feature_tables import FeatureTables

PutIndex = Callable[[Array], torch.Tensor]


class FeatureVectors(nn.Module):
    def __init__(self, tables: FeatureTables) -> None:
        super().__init__()
        self._tables = tables
        self.projections = nn.ModuleDict(
            {
                str(feature): nn.Linear(table.width, tables.dimension, bias=False)
                for feature, table in enumerate(tables.tables[: tables.features])
                if table.width < tables.dimension
            }
        )

    def forward(
        self,
        ids: Array,
        rows: torch.Tensor,
        put_index: PutIndex = torch.from_numpy,
        tables: FeatureTables | None = None,
    ) -> torch.Tensor:
        """[samples, columns] and [keys, dimension] to [samples, features, dimension].

        The rows are those of `tables.keys(ids)`. Narrower ones may be padded with any numbers.
        Other `tables` than its own may differ only in the sizes of their bags.
        """
        tables = tables or self._tables
        if tables.split or not tables.one_hot:
            rows = self._pooled(tables, ids, rows, put_index)
        vectors = rows.view(len(ids), tables.features, tables.dimension)
        if not self.projections:
            return vectors
        each = list(vectors.unbind(1))
        for name, projection in self.projections.items():
            narrow = each[int(name)][:, : tables.tables[int(name)].width]
            each[int(name)] = projection(narrow).float()
        return torch.stack(each, 1)

    @staticmethod
    def _pooled(
        tables: FeatureTables, ids: Array, rows: torch.Tensor, put_index: PutIndex
    ) -> torch.Tensor:
        config, count = tables.config, len(ids) * tables.features
        order, split, bags = tables.bags(ids)
        if order is not None:
            runs = rows.index_select(0, put_index(order))
            whole, quotients, remainders = runs.split([len(bags) - split, split, split])
            join = torch.mul if config.qr_operation == "mult" else torch.add
            rows = torch.cat([whole, join(quotients, remainders)])
        sums = rows.new_zeros(count, rows.shape[1]).index_add_(0, put_index(bags), rows)
        if config.pooling == "sum":
            return sums
        return sums / put_index(np.bincount(bags, minlength=count).clip(1))[:, None]
