"""Embedding rows of one width, partitioned over the ranks.

Every rank makes the same calls in the same order: `request` some batches ahead, then for each
request in turn `fetch`, and later either `send_gradients` and `update`, or `release`.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.comm.transport import RowTransport
from hpcrec.comm.world import Arrival, Exchange, World
from hpcrec.device import Device
from hpcrec.embedding.cache import DeviceRows, Pinned, Usage
from hpcrec.embedding.kernels import RowKernels
from hpcrec.embedding.keys import deduplicate, owners_of, route


@dataclass(eq=False)
class Request:
    """One batch's keys on their way to their owners."""

    inverse: Array  # From each key to its place among this rank's distinct keys.
    exchange: Exchange
    arrival: Arrival
    owned: tuple[Array, Array] | None = None  # The keys that arrived, deduplicated.


@dataclass(frozen=True)
class Lookup:
    """A batch's distinct rows. Their owners keep them pinned until `update` or `release`."""

    weights: torch.Tensor  # [distinct keys, width], a leaf that collects the gradient.
    inverse: torch.Tensor
    exchange: Exchange
    pinned: Pinned  # This rank's part as an owner.
    served: tuple[torch.Tensor, torch.Tensor]  # Its slots, and each arrived key's place in them.


class EmbeddingEngine:
    def __init__(
        self,
        rows: DeviceRows,
        kernels: RowKernels,
        transport: RowTransport,
        world: World,
        device: Device,
    ) -> None:
        self.layout = rows.layout
        self._rows = rows
        self._kernels = kernels
        self._transport = transport
        self._world = world
        self._meter = world.meter
        self._device = device
        self._waiting: deque[Request] = deque()
        self._planned: deque[tuple[Pinned, Array]] = deque()

    def warm_up(self, keys: Array, counts: Array) -> None:
        """Takes the dataset's most frequent keys, each from any one rank."""
        keys, counts = self._world.send_to(owners_of(keys, self._world.size), keys, counts)
        by_count = np.argsort(-counts, kind="stable")
        self._rows.warm_up(keys[by_count], counts[by_count])

    def request(self, keys: Array) -> Request:
        """Sends a batch's distinct keys to their owners, and prefetches for earlier requests."""
        # Whether a batch fits differs between ranks, so planning must issue no collective.
        while self._waiting and self._plan_next(may_borrow=False):
            pass
        with self._meter.phase("routing"):
            distinct, inverse, counts = route(keys, self._world.size)
        exchange = self._world.agree_on(counts)
        self._world.count("keys", exchange, distinct.itemsize)
        request = Request(inverse, exchange, self._world.start_alltoall(distinct, exchange))
        self._waiting.append(request)
        return request

    def fetch(self, request: Request) -> Lookup:
        """Takes the oldest request that has not been fetched."""
        if not self._planned:
            self._plan_next(may_borrow=True)
        device, (pinned, arrived) = self._device, self._planned.popleft()
        self._meter.handled("keys", len(pinned.slots))
        self._meter.handled("misses", pinned.misses)
        with self._meter.phase("cache"):
            inverse = device.put_index(request.inverse)
            served = device.put_index(pinned.slots), device.put_index(arrived)
            device.follow(pinned.loaded)
            outgoing = self._rows.table.lookup(*served)
        weights = self._transport.send(outgoing, request.exchange.reversed(), "rows")
        return Lookup(weights.requires_grad_(), inverse, request.exchange, pinned, served)

    def expand(self, lookup: Lookup) -> torch.Tensor:
        """[keys, width]: one differentiable row of weights for each key of the request."""
        expanded: torch.Tensor = _Expand.apply(lookup.weights, lookup.inverse, self._kernels)
        return expanded

    def send_gradients(self, lookup: Lookup) -> torch.Tensor:
        """Returns those that arrive for this rank's own rows, which the caller may scale."""
        assert lookup.weights.grad is not None, "this comes after backward()"
        return self._transport.send(lookup.weights.grad, lookup.exchange, "gradients")

    def update(self, lookup: Lookup, gradients: torch.Tensor, learning_rate: float) -> None:
        with self._meter.phase("cache"):
            self._rows.table.update(*lookup.served, gradients, learning_rate)
            self._rows.release(lookup.pinned.slots, changed=True)

    def release(self, lookup: Lookup) -> None:
        self._rows.release(lookup.pinned.slots, changed=False)

    def changed_rows(self) -> Iterator[tuple[Array, Array]]:
        """This rank's keys and rows that differ from their first values."""
        return self._rows.changed_rows()

    def bytes_in_use(self) -> int:
        return self._rows.bytes_in_use()

    def restore(self, pieces: Iterator[tuple[Array, Array]]) -> None:
        """Takes saved rows, each from any one rank, before the warm-up."""
        world = self._world
        nothing = np.empty(0, np.int64), np.empty((0, self.layout.columns), np.float32)
        while world.largest((piece := next(pieces, None)) is not None):
            keys, rows = piece or nothing
            keys, rows = world.send_to(owners_of(keys, world.size), keys, rows)
            world.meter.beat()
            if len(keys):
                self._rows.restore(keys, rows)

    def usage(self) -> Usage:
        return self._rows.usage()

    def _plan_next(self, may_borrow: bool) -> bool:
        request = self._waiting[0]
        if request.owned is None:
            with self._meter.phase("routing"):
                request.owned = deduplicate(request.arrival.wait())
        keys, inverse = request.owned
        with self._meter.phase("cache"):
            pinned = self._rows.pin(keys, may_borrow)
        if pinned is not None:
            self._waiting.popleft()
            self._planned.append((pinned, inverse))
        return pinned is not None


class _Expand(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weights: torch.Tensor, inverse: torch.Tensor, kernels: RowKernels
    ) -> torch.Tensor:
        ctx.inverse, ctx.kernels, ctx.count = inverse, kernels, len(weights)
        return kernels.gather(weights.detach(), inverse)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return ctx.kernels.sum_by_index(gradient, ctx.inverse, ctx.count), None, None
