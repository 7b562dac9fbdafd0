"""From the rows of a batch's keys to one vector for each feature: combined, pooled, projected."""

import numpy as np
import torch
from torch import nn

from hpcrec.arrays import Array
from hpcrec.embedding.kernels.differentiable import GatherRows, SumRows
from hpcrec.embedding.kernels.interface import RowKernels, put_index
from hpcrec.embedding.kernels.numba_kernels import NumbaKernels
from hpcrec.embedding.kernels.torch_kernels import TorchKernels
from hpcrec.models.inputs import History, Inputs
from hpcrec.models.layers.fusion import triton_is_on
from hpcrec.runtime.device import Device
from hpcrec.runtime.meter import Meter
from hpcrec.schema import NO_ID
from hpcrec.tasks.click.feature_tables import FeatureTables

_HOST_KERNELS = NumbaKernels()  # One for all steps, since it keeps buffers.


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

    def inputs(
        self,
        samples: Array,
        rows: torch.Tensor,
        device: Device,
        tables: FeatureTables | None = None,
    ) -> Inputs:
        """A model's argument. The others are as in `forward`."""
        dense, ids, own = device.put(samples["dense"]), samples["ids"], self._tables
        vectors = self(ids, rows, device, tables)
        if not own.histories:
            return Inputs(dense=dense, embeddings=vectors)
        shape = len(ids), len(own.histories), own.history_length
        present = ids[:, -shape[1] * shape[2] :] != NO_ID
        return self.with_histories(
            dense, vectors, device.put(present.reshape(shape).sum(2), torch.int64)
        )

    def with_histories(
        self, dense: torch.Tensor, vectors: torch.Tensor, lengths: torch.Tensor
    ) -> Inputs:
        """Takes what `forward` gives, and [samples, histories] lengths."""
        own = self._tables
        features, *unpooled = vectors.split(
            [own.features, *[own.history_length] * len(own.histories)], 1
        )
        pooled = torch.stack([rows.sum(1) for rows in unpooled], 1)
        if own.config.pooling == "mean":
            pooled = pooled / lengths.clamp(min=1)[..., None]
        pairs = zip(unpooled, lengths.unbind(1), strict=True)
        return Inputs(
            dense=dense,
            embeddings=torch.cat([features, pooled], 1),
            histories=tuple(History(embeddings=rows, lengths=length) for rows, length in pairs),
        )

    def forward(
        self,
        ids: Array,
        rows: torch.Tensor,
        device: Device | None = None,
        tables: FeatureTables | None = None,
    ) -> torch.Tensor:
        """[samples, columns] and [keys, dimension] to [samples, tables.vectors, dimension].

        The rows are those of `tables.keys(ids)`. Narrower ones may be padded with any numbers.
        Other `tables` than its own may differ only in the sizes of their bags.
        """
        tables = tables or self._tables
        if tables.needs_pooling:
            rows = self._pooled(tables, ids, rows, device or Device(rows.device, Meter()))
        vectors = rows.view(len(ids), tables.vectors, tables.dimension)
        if not self.projections:
            return vectors
        each = list(vectors.unbind(1))
        shared = [table for table in tables.histories for _ in range(tables.history_length)]
        for place, table in enumerate([*range(tables.features), *shared]):
            if str(table) in self.projections:
                narrow = each[place][:, : tables.tables[table].width]
                each[place] = self.projections[str(table)](narrow).float()
        return torch.stack(each, 1)

    @staticmethod
    def _pooled(
        tables: FeatureTables, ids: Array, rows: torch.Tensor, device: Device
    ) -> torch.Tensor:
        config, count = tables.config, len(ids) * tables.vectors
        order, split, bags = tables.bags(ids)
        kernels = _kernels_for(device)
        if order is not None:
            runs = GatherRows.apply(rows, put_index(order, len(rows), kernels, device), kernels)
            whole, quotients, remainders = runs.split([len(bags) - split, split, split])
            join = torch.mul if config.qr_operation == "mult" else torch.add
            rows = torch.cat([whole, join(quotients, remainders)])
        sums = SumRows.apply(rows, put_index(bags, count, kernels, device), kernels)
        if config.pooling == "sum":
            return sums
        return sums / device.put(np.bincount(bags, minlength=count).clip(1))[:, None]


def _kernels_for(device: Device) -> RowKernels:
    if triton_is_on():
        from hpcrec.embedding.kernels.triton_kernels import TritonKernels

        return TritonKernels()
    return _HOST_KERNELS if device.is_host else TorchKernels()
