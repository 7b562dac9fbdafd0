"""Row kernels in Triton. Each is one launch, with no atomic additions."""

from functools import cache
from typing import Any

import torch

from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.initializer import RowInitializer
from hpcrec.embedding.kernels import triton_programs as programs
from hpcrec.embedding.kernels.interface import Index, RowKernels, RowTable
from hpcrec.embedding.keys import ID_BITS
from hpcrec.jit import triton_launch
from hpcrec.jit.triton_launch import INTERPRETED_CELLS, blocks, power_of_two, with_adjacent_columns

_CELLS = 2048  # Of a GPU's block.
_CELLS_OF_A_WARP = 256
_LEAST_PROGRAMS = 1024  # For sums. With fewer, a few popular targets would leave a GPU idle.


class TritonKernels(RowKernels):
    name = "triton"
    sorts = True

    def table(self, slots: int, layout: RowLayout, device: torch.device) -> RowTable:
        return _Table(slots, layout, device)

    def gather(self, rows: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return _gathered(with_adjacent_columns(rows), targets, None, rows.shape[1])

    def sum_by_index(self, rows: torch.Tensor, index: Index) -> torch.Tensor:
        assert index.order is not None
        rows, width = with_adjacent_columns(rows), rows.shape[1]
        sums = rows.new_empty(index.count, width)
        count, shape = _summing(index.count, width, rows.is_cpu)
        arguments = sums, rows, index.order, index.starts, index.count, rows.stride(0)
        triton_launch.launch(programs.sum_rows, count, *arguments, **shape)
        return sums


class _Table(RowTable):
    def __init__(self, slots: int, layout: RowLayout, device: torch.device) -> None:
        self._rows = torch.empty(slots, layout.columns, dtype=torch.float32, device=device)
        self._layout = layout

    def __len__(self) -> int:
        return self._rows.shape[0]

    def read(self, slots: torch.Tensor) -> torch.Tensor:
        return _gathered(self._rows, slots, None, self._layout.columns)

    def write(self, slots: torch.Tensor, rows: torch.Tensor) -> None:
        _copy(self._rows, with_adjacent_columns(rows), slots, None, write=True)

    def initialize(self, slots: torch.Tensor, keys: torch.Tensor, first: RowInitializer) -> None:
        table, count = self._rows, slots.shape[0]
        shape = _copying(table.shape[1], table.is_cpu)
        # As two int32, since Triton takes an integer's type from its value.
        high, low = divmod(first.mixed_seed + (1 << 31), 1 << 32)
        seed = (high + (1 << 31)) % (1 << 32) - (1 << 31), low - (1 << 31)
        triton_launch.launch(
            programs.initialize_rows,
            blocks(count, shape["BLOCK_ROWS"]),
            *(table, slots.contiguous(), keys.contiguous(), first.ranges_on(table.device)),
            *(count, *seed, first.first_column),
            ID_BITS=ID_BITS,
            WIDTH=self._layout.width,
            enable_fp_fusion=False,
            **shape,
        )

    def lookup(self, slots: torch.Tensor, places: Index | None) -> torch.Tensor:
        targets = None if places is None else places.targets
        return _gathered(self._rows, slots, targets, self._layout.width)

    def update(
        self,
        slots: torch.Tensor,
        places: Index | None,
        gradients: torch.Tensor,
        rate: float,
        step: int = 0,
    ) -> None:
        assert places is None or places.order is not None
        layout, gradients = self._layout, with_adjacent_columns(gradients)
        order, starts = (None, None) if places is None else (places.order, places.starts)
        rate, kept = layout.adam_step(rate, step) if layout.is_adam else (rate, 1)
        numbers = rate, layout.eps, 1 - layout.betas[0], 1 - layout.betas[1], kept
        count, shape = _summing(slots.shape[0], layout.width, gradients.is_cpu)
        triton_launch.launch(
            programs.update_rows,
            count,
            *(self._rows, gradients, slots.contiguous(), order, starts),
            *(slots.shape[0], gradients.stride(0), *map(float, numbers)),
            OPTIMIZER="adam" if layout.is_adam else layout.optimizer,
            COLUMNS=layout.columns,
            # Which products are fused could otherwise depend on a row's place in its block.
            enable_fp_fusion=False,
            **shape,
        )

    def retune(self, layout: RowLayout) -> None:
        self._layout = layout


def _gathered(
    table: torch.Tensor, slots: torch.Tensor, places: torch.Tensor | None, columns: int
) -> torch.Tensor:
    rows = table.new_empty((slots if places is None else places).shape[0], columns)
    _copy(table, rows, slots, None if places is None else places.contiguous(), write=False)
    return rows


def _copy(
    table: torch.Tensor,
    rows: torch.Tensor,
    slots: torch.Tensor,
    places: torch.Tensor | None,
    write: bool,
) -> None:
    count, columns = rows.shape
    shape = _copying(columns, table.is_cpu)
    arguments = table, rows, slots.contiguous(), places, count, table.stride(0), rows.stride(0)
    triton_launch.launch(
        programs.copy_rows, blocks(count, shape["BLOCK_ROWS"]), *arguments, WRITE=write, **shape
    )


@cache
def _copying(columns: int, interpreted: bool) -> dict[str, int]:
    block = min(power_of_two(columns), 256)
    rows = (INTERPRETED_CELLS if interpreted else _CELLS) // block
    return {"COLUMNS": columns, "BLOCK_ROWS": rows, "BLOCK_COLUMNS": block}


def _summing(targets: int, width: int, interpreted: bool) -> tuple[int, dict[str, Any]]:
    """The number of programs, and their blocks. Only `LANES` has a say in the order of sums."""
    if not interpreted:
        shape = _summing_on_a_gpu(width)
        return max(blocks(targets, shape["BLOCK_ROWS"]), min(targets, _LEAST_PROGRAMS)), shape
    block = power_of_two(width)
    rows = min(power_of_two(targets), max(INTERPRETED_CELLS // block, 1))
    shape = {"WIDTH": width, "BLOCK_ROWS": rows, "BLOCK_COLUMNS": block, "LANES": 32, "AT_ONCE": 1}
    return blocks(targets, rows), shape


@cache
def _summing_on_a_gpu(width: int) -> dict[str, Any]:
    """A block has whole rows, which row-wise Adagrad needs."""
    block = power_of_two(width)
    rows = min(max(_CELLS // block, 1), 32)
    return {
        "WIDTH": width,
        "BLOCK_ROWS": rows,
        "BLOCK_COLUMNS": block,
        "LANES": rows,
        "AT_ONCE": 8,
        "num_warps": min(blocks(rows * block, _CELLS_OF_A_WARP), 16),
    }
