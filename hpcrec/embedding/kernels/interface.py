"""The operations on rows that a device must supply. All tensors are on that device."""

from typing import NamedTuple, Protocol

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.comm.shared_memory import Delivery
from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.initializer import RowInitializer
from hpcrec.jit import kernel
from hpcrec.runtime.device import Device


class Index(NamedTuple):
    """Which of `count` rows each item belongs to. The tensors are int32."""

    targets: torch.Tensor  # [items]
    count: int  # type: ignore[assignment]
    # For kernels that sort: row r has the items order[starts[r] : starts[r + 1]], in rising order.
    order: torch.Tensor | None = None
    starts: torch.Tensor | None = None


class RowTable(Protocol):
    """The slots. `slots` are int64 and distinct. `places` gives each item's place among them.

    Without `places` there is one item for each slot.
    """

    def __len__(self) -> int: ...

    def read(self, slots: torch.Tensor) -> torch.Tensor:
        """[slots, columns]: weights and optimizer state."""

    def write(self, slots: torch.Tensor, rows: torch.Tensor) -> None: ...

    def initialize(self, slots: torch.Tensor, keys: torch.Tensor, first: RowInitializer) -> None:
        """Writes what `first.make(keys)` gives on the host, bit for bit."""

    def lookup(self, slots: torch.Tensor, places: Index | None) -> torch.Tensor:
        """[items, width]: weights alone."""

    def deliver(self, slots: torch.Tensor, places: Index | None, delivery: Delivery) -> None:
        """The same on a CPU, into the delivery's parts."""
        delivery.fill(self.lookup(slots, places))

    def update(
        self,
        slots: torch.Tensor,
        places: Index | None,
        gradients: torch.Tensor,
        rate: float,
        step: int = 0,
    ) -> None:
        """Sums each slot's gradients in a fixed order, and takes optimizer step number `step`."""

    def retune(self, layout: RowLayout) -> None:
        """Takes other settings of the same optimizer."""


class RowKernels(Protocol):
    """One implementation of the gathers, sums and updates of rows."""

    name: str
    sorts: bool  # Whether they need an index's `order` and `starts`.

    def table(self, slots: int, layout: RowLayout, device: torch.device) -> RowTable: ...

    def gather(self, rows: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """rows[targets]."""

    def sum_by_index(self, rows: torch.Tensor, index: Index) -> torch.Tensor:
        """[count, width]: the sum of each target's rows, in an order that the index fixes."""

    def deliver(self, rows: torch.Tensor, index: Index, delivery: Delivery) -> None:
        """The same on a CPU, into the delivery's parts."""
        delivery.fill(self.sum_by_index(rows, index))


def put_index(targets: Array, count: int, kernels: RowKernels, device: Device) -> Index:
    """`targets` must not change afterwards."""
    targets = targets.astype(np.int32, copy=False)
    if not kernels.sorts:
        return Index(device.put_index(targets), count)
    sizes = len(targets), len(targets), count + 1
    staged = device.stage(sum(sizes), dtype=torch.int32)
    _sort(targets, staged.numpy())
    on_device, order, starts = device.upload(staged).split_with_sizes(sizes)
    return Index(on_device, count, order, starts)


@kernel
def _sort(targets: Array, staged: Array) -> None:
    """A counting sort. `staged` gets the targets, their order and the starts."""
    order, starts = staged[len(targets) : 2 * len(targets)], staged[2 * len(targets) :]
    for item in range(len(targets)):  # Writing `order` in sequence fetches it for the scattering.
        staged[item] = order[item] = targets[item]
    starts[:] = 0
    counts, earlier = starts[1:], np.empty(len(targets), np.uint32)
    for item in range(len(targets)):
        target = np.uint32(targets[item])
        earlier[item] = counts[target]
        counts[target] += 1
    end = 0
    for row in range(len(counts)):
        end += counts[row]
        counts[row] = end
    for item in range(len(targets)):
        order[np.uint32(starts[np.uint32(targets[item])] + earlier[item])] = item
