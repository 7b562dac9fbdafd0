"""Row kernels in plain torch, for any device."""

import torch

from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.initializer import RowInitializer
from hpcrec.embedding.kernels.interface import Index, RowKernels, RowTable
from hpcrec.embedding.keys import ID_BITS


class TorchKernels(RowKernels):
    name = "torch"
    sorts = False

    def table(self, slots: int, layout: RowLayout, device: torch.device) -> RowTable:
        return _Table(slots, layout, device)

    def gather(self, rows: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return rows.index_select(0, targets)

    @staticmethod
    def sum_by_index(rows: torch.Tensor, index: Index) -> torch.Tensor:
        if not len(rows):
            return rows.new_zeros(index.count, rows.shape[1])
        # On a GPU, index_add_ and index_put_ are slow on popular rows.
        return torch.ops.aten.embedding_dense_backward(rows, index.targets, index.count, -1, False)


def first_rows(keys: torch.Tensor, first: RowInitializer) -> torch.Tensor:
    """[keys, columns]: `first.make` on the keys' device."""
    layout, start = first.layout, first.first_column
    scales, centres = first.ranges_on(keys.device).index_select(0, keys >> ID_BITS).split(1, 1)
    columns = torch.arange(start, start + layout.width, device=keys.device)
    bits = _mix(_mix(keys ^ first.mixed_seed)[:, None] + columns)
    weights = (_shifted(bits, 40) - (1 << 23)).float() * (scales * 2.0**-23) + centres
    return torch.nn.functional.pad(weights, (0, layout.columns - layout.width))


def _mix(bits: torch.Tensor) -> torch.Tensor:
    """`hashing.mix` on int64, whose sums and products wrap around as unsigned ones do."""
    bits = bits + (0x9E3779B97F4A7C15 - (1 << 64))
    bits = (bits ^ _shifted(bits, 30)) * (0xBF58476D1CE4E5B9 - (1 << 64))
    bits = (bits ^ _shifted(bits, 27)) * (0x94D049BB133111EB - (1 << 64))
    return bits ^ _shifted(bits, 31)


def _shifted(bits: torch.Tensor, places: int) -> torch.Tensor:
    """To the right, without spreading the sign."""
    return (bits >> places) & ((1 << (64 - places)) - 1)


class _Table(RowTable):
    def __init__(self, slots: int, layout: RowLayout, device: torch.device) -> None:
        self._rows = torch.empty(slots, layout.columns, dtype=torch.float32, device=device)
        self._layout = layout

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, slots: torch.Tensor) -> torch.Tensor:
        return self._rows.index_select(0, slots)

    def write(self, slots: torch.Tensor, rows: torch.Tensor) -> None:
        self._rows.index_copy_(0, slots, rows)

    def initialize(self, slots: torch.Tensor, keys: torch.Tensor, first: RowInitializer) -> None:
        self.write(slots, first_rows(keys, first))

    def lookup(self, slots: torch.Tensor, places: Index | None) -> torch.Tensor:
        # Whole rows first: given a slice of columns, index_select may copy the entire table.
        weights = self.read(slots)[:, : self._layout.width]
        return weights.contiguous() if places is None else weights.index_select(0, places.targets)

    def update(
        self,
        slots: torch.Tensor,
        places: Index | None,
        gradients: torch.Tensor,
        rate: float,
        step: int = 0,
    ) -> None:
        layout, rows = self._layout, self.read(slots)
        if places is not None:
            gradients = TorchKernels.sum_by_index(gradients, places)
        weights, state = rows[:, : layout.width], rows[:, layout.width :]
        if layout.is_adam:
            (means, squares), (first, second) = state.chunk(2, 1), layout.betas
            means += (gradients - means) * (1 - first)
            squares += (gradients.square() - squares) * (1 - second)
            gradients = means / (squares.sqrt() + layout.eps)
            rate, kept = layout.adam_step(rate, step)
            weights *= kept
        elif layout.optimizer != "sgd":
            square = gradients.square()
            state += square if layout.optimizer == "adagrad" else square.mean(1, keepdim=True)
            gradients = gradients / (state.sqrt() + layout.eps)
        weights -= rate * gradients
        self.write(slots, rows)

    def retune(self, layout: RowLayout) -> None:
        self._layout = layout
