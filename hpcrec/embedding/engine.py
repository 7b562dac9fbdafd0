"""Embedding tables, partitioned over the ranks.

Every rank makes the same calls in the same order: `request` some batches ahead, then for each
request `fetch`, and later either `send_gradients` and `update`, or `release`.
Tables may differ in width. Narrower rows are padded with zeros only once they have arrived.
"""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.comm.world import World
from hpcrec.device import Device
from hpcrec.embedding.cache import Usage
from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.group import Asked, Pieces, RowGroup, Served, in_step
from hpcrec.embedding.kernels import Index, RowKernels, put_index
from hpcrec.embedding.keys import ID_BITS
from hpcrec.embedding.table import Table


@dataclass(frozen=True, eq=False)
class Request:
    """One batch's keys on their way to their owners."""

    inverse: Array  # From each key to its place among this rank's distinct keys.
    parts: list[Asked]  # One for each width.


@dataclass(frozen=True)
class Lookup:
    """A batch's distinct rows. Their owners keep them pinned until `update` or `release`."""

    weights: torch.Tensor  # [distinct keys, width], a leaf that collects the gradient.
    inverse: Index
    request: Request
    parts: Sequence[Served]


class EmbeddingEngine:
    def __init__(
        self,
        tables: Sequence[Table],
        layout: RowLayout,
        groups: list[RowGroup],
        kernels: RowKernels,
        world: World,
        device: Device,
    ) -> None:
        self.layout = layout
        self.kernels = kernels
        self._widths = np.array([table.width for table in tables])
        self._uniform = bool((self._widths == layout.width).all())
        self._groups = groups
        self._world = world
        self._device = device

    def warm_up(self, keys: Array, counts: Array) -> None:
        """Takes the dataset's most frequent keys, each from any one rank."""
        for group, own in self._by_group(keys):
            group.warm_up(keys[own], counts[own])

    def request(self, keys: Array) -> Request:
        """Sends a batch's distinct keys to their owners, and prefetches for earlier requests."""
        if self._uniform:
            asked = self._groups[0].request(keys)
            return Request(asked.inverse, [asked])
        request, before = Request(np.empty(len(keys), np.int64), []), 0
        for group, own in self._by_group(keys):
            request.parts.append(asked := group.request(keys[own]))
            request.inverse[own], before = before + asked.inverse, before + asked.distinct
        return request

    def prefetch(self) -> None:
        """Loads the rows of the requests so far, as far as they fit. It waits for their keys."""
        for group in self._groups:
            group.prefetch()

    def fetch(self, request: Request) -> Lookup:
        """Once for each request. Taking the oldest first spares the cache."""
        rows, parts = zip(*map(RowGroup.fetch, self._groups, request.parts), strict=True)
        with self._world.meter.phase("cache"):
            weights = rows[0] if self._uniform else torch.cat(list(map(self._padded, rows)))
            inverse = put_index(request.inverse, len(weights), self.kernels, self._device)
        return Lookup(weights.requires_grad_(), inverse, request, parts)

    def cancel(self, request: Request) -> None:
        """In place of `fetch`."""
        for group, asked in zip(self._groups, request.parts, strict=True):
            group.cancel(asked)

    def expand(self, lookup: Lookup) -> torch.Tensor:
        """[keys, width]: one differentiable row of weights for each key of the request."""
        expanded: torch.Tensor = _Expand.apply(lookup.weights, lookup.inverse, self.kernels)
        return expanded

    def split(self, lookup: Lookup, sizes: Sequence[int]) -> list[Lookup]:
        """Lookups of the same rows, for consecutive runs of so many of the request's keys."""
        runs = np.split(lookup.request.inverse, np.cumsum(sizes)[:-1])
        indexes = (put_index(run, len(lookup.weights), self.kernels, self._device) for run in runs)
        return [replace(lookup, inverse=index) for index in indexes]

    def send_gradients(self, lookup: Lookup) -> torch.Tensor:
        """Returns those that arrive for this rank's own rows, flat. The caller may scale them."""
        assert lookup.weights.grad is not None, "this comes after backward()"
        own = lookup.weights.grad.split([asked.distinct for asked in lookup.request.parts])
        arrived = [
            group.send_gradients(served, rows[:, : group.layout.width].contiguous()).view(-1)
            for group, served, rows in zip(self._groups, lookup.parts, own, strict=True)
        ]
        return arrived[0] if self._uniform else torch.cat(arrived)

    def squared_norm(
        self, lookup: Lookup, gradients: torch.Tensor, dtype: torch.dtype = torch.float32
    ) -> torch.Tensor:
        """Of the gradients that `update` would apply on this rank, once each row's are summed."""
        sums = (
            self.kernels.sum_by_index(own, served.places)
            for _, served, own in self._arrived(lookup, gradients)
        )
        norms = [rows.square_().sum(dtype=dtype) for rows in sums]
        return sum(norms[1:], norms[0])

    def retune(self, layout: RowLayout) -> None:
        """Takes other settings of the same optimizer. The rows stay where they are."""
        assert (layout.width, layout.optimizer) == (self.layout.width, self.layout.optimizer)
        self.layout = layout
        for group in self._groups:
            group.rows.retune(replace(layout, width=group.rows.layout.width))

    def update(
        self, lookup: Lookup, gradients: torch.Tensor, learning_rate: float, step: int = 0
    ) -> None:
        """Adam needs the `step`, which counts updates from 1."""
        with self._world.meter.phase("cache"):
            for group, served, own in self._arrived(lookup, gradients):
                group.rows.table.update(served.slots, served.places, own, learning_rate, step)
                group.rows.release(served.pinned.slots, changed=True)

    def release(self, lookup: Lookup) -> None:
        for group, served in zip(self._groups, lookup.parts, strict=True):
            group.rows.release(served.pinned.slots, changed=False)

    def read(self, keys: Array) -> Array:
        """[keys, width]: the weights as they are now, on the host. The cache stays as it is."""
        weights = np.zeros((len(keys), self.layout.width), np.float32)
        for group, own in self._by_group(keys):
            weights[own, : group.layout.width] = group.read(keys[own])[:, : group.layout.width]
        return weights

    def changed_rows(self) -> Pieces:
        """This rank's share of the whole rows that differ from their first values, by width.

        Collective, so every rank must run it to its end.
        """
        for group in self._groups:
            yield from group.changed_rows()

    def bytes_in_use(self) -> int:
        return sum(group.rows.bytes_in_use() for group in self._groups)

    def restore(self, pieces: Pieces) -> None:
        """Takes saved rows, each from any one rank, before the warm-up."""
        for keys, rows in in_step(pieces, self._world):
            for group, own in self._by_group(keys):
                group.restore(keys[own], rows[own].reshape(len(own), group.layout.columns))

    def usage(self) -> Usage:
        usages = [group.usage() for group in self._groups]
        total = Usage(*map(sum, zip(*map(astuple, usages), strict=True)))
        if all(usage.peak_needed <= usage.slots for usage in usages):
            return total
        # Each width gets an equal share, so all must have what the neediest does.
        needed = len(usages) * max(usage.peak_needed for usage in usages)
        return replace(total, peak_needed=max(needed, total.slots + 1))

    def _by_group(self, keys: Array) -> Iterator[tuple[RowGroup, Array]]:
        widths = self._widths[keys >> ID_BITS]
        return ((group, np.flatnonzero(widths == group.layout.width)) for group in self._groups)

    def _padded(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.pad(rows, (0, self.layout.width - rows.shape[1]))

    def _arrived(
        self, lookup: Lookup, gradients: torch.Tensor
    ) -> Iterator[tuple[RowGroup, Served, torch.Tensor]]:
        end = 0
        for group, served in zip(self._groups, lookup.parts, strict=True):
            shape = len(served.places.targets), group.rows.layout.width
            start, end = end, end + shape[0] * shape[1]
            yield group, served, gradients[start:end].view(shape)


class _Expand(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weights: torch.Tensor, inverse: Index, kernels: RowKernels
    ) -> torch.Tensor:
        ctx.inverse, ctx.kernels = inverse, kernels
        return kernels.gather(weights.detach(), inverse.targets)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return ctx.kernels.sum_by_index(gradient, ctx.inverse), None, None
