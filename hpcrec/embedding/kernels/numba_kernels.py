"""Row kernels for the CPU."""

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.comm.shared_memory import Delivery
from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.initializer import RowInitializer
from hpcrec.embedding.kernels.interface import Index, RowKernels, RowTable
from hpcrec.embedding.kernels.numba_optimizers import update_rows
from hpcrec.embedding.kernels.streaming import gather_streaming, worth_streaming
from hpcrec.jit import kernel
from hpcrec.jit.prefetch import ROWS_AHEAD, prefetch
from hpcrec.runtime.recycling import Recycler, empty


class NumbaKernels(RowKernels):
    name = "numba"
    sorts = False

    def __init__(self) -> None:
        self._recycler = Recycler()

    def table(self, slots: int, layout: RowLayout, device: torch.device) -> RowTable:
        return _Table(slots, layout, self._recycler)

    def gather(self, rows: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        source, index = rows.numpy(), targets.numpy()
        gathered = self._recycler.empty(len(index), source.shape[1])
        target = gathered.numpy()
        (gather_streaming if worth_streaming(source, target) else _gather)(source, index, target)
        return gathered

    def sum_by_index(self, rows: torch.Tensor, index: Index) -> torch.Tensor:
        terms = rows.contiguous().numpy()
        sums = self._recycler.empty(index.count, terms.shape[1])
        _sum_by_index(terms, index.targets.numpy(), np.arange(index.count), sums.numpy())
        return sums

    def deliver(self, rows: torch.Tensor, index: Index, delivery: Delivery) -> None:
        terms = rows.contiguous().numpy()
        _sum_by_index(terms, index.targets.numpy(), delivery.places(), delivery.memory)


class _Table(RowTable):
    def __init__(self, slots: int, layout: RowLayout, recycler: Recycler) -> None:
        self._rows = empty(slots, layout.columns).numpy()
        self._layout = layout
        self._recycler = recycler

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, slots: torch.Tensor) -> torch.Tensor:
        rows = empty(len(slots), self._layout.columns)
        _gather(self._rows, slots.numpy(), rows.numpy())
        return rows

    def write(self, slots: torch.Tensor, rows: torch.Tensor) -> None:
        _scatter(self._rows, slots.numpy(), rows.numpy())

    def initialize(self, slots: torch.Tensor, keys: torch.Tensor, first: RowInitializer) -> None:
        first.fill(self._rows, slots.numpy(), keys.numpy())

    def lookup(self, slots: torch.Tensor, places: Index | None) -> torch.Tensor:
        sources = _sources(slots, places)
        rows = self._recycler.empty(len(sources), self._layout.width)
        _gather(self._rows, sources, rows.numpy())
        return rows

    def deliver(self, slots: torch.Tensor, places: Index | None, delivery: Delivery) -> None:
        table, sources = self._rows, _sources(slots, places)
        for rank, rows in enumerate(delivery.parts):
            part = delivery.memory[rows]
            streams = worth_streaming(table, part, for_another_core=rank != delivery.world.rank)
            (gather_streaming if streams else _gather)(table, sources[: len(part)], part)
            sources = sources[len(part) :]

    def update(
        self,
        slots: torch.Tensor,
        places: Index | None,
        gradients: torch.Tensor,
        rate: float,
        step: int = 0,
    ) -> None:
        own = np.arange(len(slots), dtype=np.int32) if places is None else places.targets.numpy()
        update_rows(self._rows, slots.numpy(), own, gradients.numpy(), self._layout, rate, step)

    def retune(self, layout: RowLayout) -> None:
        self._layout = layout


def _sources(slots: torch.Tensor, places: Index | None) -> Array:
    return slots.numpy() if places is None else slots.numpy().take(places.targets.numpy())


@kernel
def _gather(table: Array, index: Array, rows: Array) -> None:
    for i in range(len(index)):
        prefetch(table, index[min(i + ROWS_AHEAD, len(index) - 1)])
        source = np.uint64(index[i])
        for column in range(rows.shape[1]):
            rows[i, column] = table[source, column]


@kernel
def _scatter(table: Array, index: Array, rows: Array) -> None:
    for i in range(len(index)):
        prefetch(table, index[min(i + ROWS_AHEAD, len(index) - 1)])
        target = np.uint64(index[i])
        for column in range(rows.shape[1]):
            table[target, column] = rows[i, column]


@kernel
def _sum_by_index(rows: Array, index: Array, places: Array, sums: Array) -> None:
    """Target t's sum is `sums[places[t]]`. Its first term is copied, which spares clearing it."""
    started = np.zeros(len(places), np.bool_)
    for i in range(len(index)):
        prefetch(sums, places[np.uint64(index[min(i + ROWS_AHEAD, len(index) - 1)])])
        prefetch(rows, i + 2 * ROWS_AHEAD)  # The processor's own guesses end at each page.
        target = np.uint64(index[i])
        place = np.uint64(places[target])
        if started[target]:
            for column in range(rows.shape[1]):
                sums[place, column] += rows[i, column]
        else:
            started[target] = True
            for column in range(rows.shape[1]):
                sums[place, column] = rows[i, column]
    for unused in range(len(places)):
        if not started[unused]:
            sums[places[unused]] = 0
