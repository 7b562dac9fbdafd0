"""Embedding rows of one width, partitioned over the ranks.

Every rank makes the same calls in the same order: `request` some batches ahead, then for each
request in turn `fetch`, and later `update` or `release`.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.comm.world import Arrival, Exchange, World
from hpcrec.embedding.cache import CachedRows, DeviceRows, ResidentRows, Usage
from hpcrec.embedding.config import CacheConfig, RowLayout
from hpcrec.embedding.first_values import FirstValues, default_scales
from hpcrec.embedding.kernels import RowKernels
from hpcrec.embedding.keys import deduplicate, owners_of, route
from hpcrec.embedding.numba_kernels import NumbaKernels
from hpcrec.embedding.torch_kernels import TorchKernels


@dataclass(eq=False)
class Request:
    """One batch's keys on their way to their owners."""

    inverse: Array  # From each key to its place among this rank's distinct keys.
    exchange: Exchange
    arrival: Arrival
    owned: tuple[Array, Array] | None = None  # The keys that arrived, deduplicated.


@dataclass(frozen=True)
class _Served:
    """This rank's part in a request, as an owner."""

    slots: Array
    inverse: Array  # From each key that arrived to its place in `slots`.
    misses: int


@dataclass(frozen=True)
class Lookup:
    """A batch's distinct rows. Their owners keep them pinned until `update` or `release`."""

    weights: torch.Tensor  # [distinct keys, width], a leaf that collects the gradient.
    inverse: Array
    exchange: Exchange
    served: _Served


class EmbeddingEngine:
    def __init__(
        self,
        table_sizes: Sequence[int],
        layout: RowLayout,
        config: CacheConfig,
        seed: int,
        world: World,
        device: torch.device,
    ) -> None:
        self._layout = layout
        self._world = world
        self._device = device
        self._kernels: RowKernels = NumbaKernels() if device.type == "cpu" else TorchKernels()
        self._waiting: deque[Request] = deque()
        self._planned: deque[_Served] = deque()

        first_values = FirstValues(layout, default_scales(table_sizes), seed)
        slots = (config.total_slots(sum(table_sizes)) + world.rank) // world.size
        self._rows: DeviceRows = (
            ResidentRows(slots, first_values, self._kernels, device)
            if config.no_cache
            else CachedRows(slots, config, first_values, self._kernels, device)
        )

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
        distinct, inverse, counts = route(keys, self._world.size)
        exchange = self._world.agree_on(counts)
        request = Request(inverse, exchange, self._world.start_alltoall(distinct, exchange))
        self._waiting.append(request)
        return request

    def fetch(self, request: Request) -> Lookup:
        """Takes the oldest request that has not been fetched."""
        if not self._planned:
            self._plan_next(may_borrow=True)
        served = self._planned.popleft()
        slots = served.slots[served.inverse]
        outgoing = self._kernels.gather(self._rows.table, slots, self._layout.width)
        weights = self._send(outgoing, request.exchange.reversed())
        return Lookup(weights.requires_grad_(), request.inverse, request.exchange, served)

    def expand(self, lookup: Lookup) -> torch.Tensor:
        """[keys, width]: one differentiable row of weights for each key of the request."""
        expanded: torch.Tensor = _Expand.apply(lookup.weights, lookup.inverse, self._kernels)
        return expanded

    def update(self, lookup: Lookup, learning_rate: float) -> None:
        """Sends the weights' gradients to their owners, which sum them in rank order."""
        assert lookup.weights.grad is not None, "update() comes after backward()"
        served = lookup.served
        arrived = self._send(lookup.weights.grad, lookup.exchange)
        gradients = self._kernels.sum_by_index(arrived, served.inverse, len(served.slots))
        self._kernels.update(self._rows.table, served.slots, gradients, self._layout, learning_rate)
        self._rows.release(served.slots, changed=True)

    def release(self, lookup: Lookup) -> None:
        self._rows.release(lookup.served.slots, changed=False)

    def usage(self) -> Usage:
        return self._rows.usage()

    def _plan_next(self, may_borrow: bool) -> bool:
        request = self._waiting[0]
        if request.owned is None:
            request.owned = deduplicate(request.arrival.wait())
        keys, inverse = request.owned
        pinned = self._rows.pin(keys, may_borrow)
        if pinned is not None:
            self._waiting.popleft()
            self._planned.append(_Served(pinned.slots, inverse, pinned.misses))
        return pinned is not None

    def _send(self, rows: torch.Tensor, exchange: Exchange) -> torch.Tensor:
        """Goes through host memory, since few MPIs take device pointers."""
        arrived = self._world.alltoall(rows.cpu().numpy(), exchange)
        return torch.from_numpy(arrived).to(self._device)


class _Expand(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weights: torch.Tensor, inverse: Array, kernels: RowKernels
    ) -> torch.Tensor:
        ctx.inverse, ctx.kernels, ctx.count = inverse, kernels, len(weights)
        return kernels.gather(weights.detach(), inverse, weights.shape[1])

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return ctx.kernels.sum_by_index(gradient, ctx.inverse, ctx.count), None, None
