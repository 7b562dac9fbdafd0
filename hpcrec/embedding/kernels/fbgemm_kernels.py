"""FBGEMM's fused lookup and optimizer over the slots, as one table whose bags hold one id."""

import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode, EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    SplitTableBatchedEmbeddingBagsCodegen,
)

from hpcrec.embedding.config import FBGEMM_WIDTH_STEP, RowLayout
from hpcrec.embedding.initializer import RowInitializer
from hpcrec.embedding.kernels.interface import Index, RowTable
from hpcrec.embedding.kernels.torch_kernels import TorchKernels, first_rows

_OPTIMIZERS = {
    "sgd": EmbOptimType.EXACT_SGD,
    "adagrad": EmbOptimType.EXACT_ADAGRAD,
    "rowwise-adagrad": EmbOptimType.EXACT_ROWWISE_ADAGRAD,
}


class FbgemmKernels(TorchKernels):
    name = "fbgemm"

    def table(self, slots: int, layout: RowLayout, device: torch.device) -> RowTable:
        if layout.width % FBGEMM_WIDTH_STEP:  # A column slice, or a narrowed table.
            return super().table(slots, layout, device)
        return _Table(slots, layout, device)


class _Table(RowTable):
    def __init__(self, slots: int, layout: RowLayout, device: torch.device) -> None:
        place = (
            (EmbeddingLocation.HOST, ComputeDevice.CPU)
            if device.type == "cpu"
            else (EmbeddingLocation.DEVICE, ComputeDevice.CUDA)
        )
        self._bags = SplitTableBatchedEmbeddingBagsCodegen(
            [(max(slots, 1), layout.width, *place)],  # It refuses an empty table.
            optimizer=_OPTIMIZERS[layout.optimizer],
            eps=layout.eps,
            stochastic_rounding=False,
            bounds_check_mode=BoundsCheckMode.NONE,  # Slots come from the planner, not from users.
            device=device,
        )
        states = [state for table in self._bags.split_optimizer_states() for state in table]
        parts = (*self._bags.split_embedding_weights(), *states)
        self._parts = [part.view(len(part), -1) for part in parts]

    def __len__(self) -> int:
        return len(self._parts[0])

    def read(self, slots: torch.Tensor) -> torch.Tensor:
        return torch.cat([part.index_select(0, slots) for part in self._parts], 1)

    def write(self, slots: torch.Tensor, rows: torch.Tensor) -> None:
        columns = rows.split([part.shape[1] for part in self._parts], 1)
        for part, values in zip(self._parts, columns, strict=True):
            part.index_copy_(0, slots, values)

    def initialize(self, slots: torch.Tensor, keys: torch.Tensor, first: RowInitializer) -> None:
        self.write(slots, first_rows(keys, first))

    def lookup(self, slots: torch.Tensor, places: Index | None) -> torch.Tensor:
        if not len(slots if places is None else places.targets):
            return self._parts[0][:0].clone()
        with torch.no_grad():
            return self._forward(slots, places)

    def update(
        self,
        slots: torch.Tensor,
        places: Index | None,
        gradients: torch.Tensor,
        rate: float,
        step: int = 0,
    ) -> None:
        # Its optimizer runs only in a backward pass. The lookup's own graph is not kept for that,
        # since borrowing may replace the table in between.
        if len(gradients):
            self._bags.set_learning_rate(rate)
            self._forward(slots, places).backward(gradients)

    def retune(self, layout: RowLayout) -> None:
        self._bags.update_hyper_parameters({"eps": layout.eps})

    def _forward(self, slots: torch.Tensor, places: Index | None) -> torch.Tensor:
        items = slots if places is None else slots.index_select(0, places.targets)
        weights: torch.Tensor = self._bags(items, torch.arange(len(items) + 1, device=slots.device))
        return weights
