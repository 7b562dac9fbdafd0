"""Lookups in an engine, and the gradient that waits for an optimizer's step."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from hpcrec.api.job import current_job
from hpcrec.arrays import Array
from hpcrec.embedding.engine import EmbeddingEngine, Lookup, Request
from hpcrec.embedding.kernels.interface import put_index
from hpcrec.embedding.keys import deduplicate
from hpcrec.runtime.device import Device


@dataclass(frozen=True, eq=False)
class Fetched:
    keys: Array
    inverse: Array
    lookup: Lookup


class _Gradient(NamedTuple):
    sums: torch.Tensor  # One row for each distinct key.
    source: Fetched | Array  # The one lookup that it comes from, or the distinct keys of several.

    def keys(self) -> Array:
        if not isinstance(self.source, Fetched):
            return self.source
        distinct = np.empty(len(self.sums), np.int64)
        distinct[self.source.inverse] = self.source.keys
        return distinct


class Rows:
    """Only the last lookup stays pinned, so forward passes without a step cannot fill the cache.

    That serves the usual step. Any other gradient finds its rows again by key.
    """

    def __init__(self, engine: EmbeddingEngine, device: Device) -> None:
        self.engine = engine
        self.device = device
        self._held: Fetched | None = None
        self._gradient: _Gradient | None = None
        self._delivered: torch.Tensor | None = None  # For the held rows that this rank owns.

    def replace_engine(self, engine: EmbeddingEngine, device: Device) -> None:
        self._release()
        self.engine, self.device = engine, device

    def fetch(self, keys: Array, request: Request | None = None) -> Fetched:
        """Collective."""
        self._release()
        request = request or self.engine.request(keys)
        self._held = Fetched(keys, request.inverse, self.engine.fetch(request))
        return self._held

    def add_gradient(self, fetched: Fetched, sums: torch.Tensor) -> None:
        earlier, gradient = self._gradient, _Gradient(sums.contiguous(), fetched)
        if earlier is not None:
            keys, inverse = deduplicate(np.concatenate([earlier.keys(), gradient.keys()]))
            gradient = _Gradient(
                self._sum(torch.cat([earlier.sums, sums]), inverse, len(keys)), keys
            )
        self._gradient, self._delivered = gradient, None

    def scale_gradient(self, factor: float) -> None:
        if factor == 0:
            self._gradient = self._delivered = None
        if self._gradient is not None:
            self._gradient = self._gradient._replace(sums=self._gradient.sums * factor)
        if self._delivered is not None:
            self._delivered = self._delivered * factor

    def own_squared_norm(self) -> float:
        """Of this rank's samples alone."""
        flat = None if self._gradient is None else self._gradient.sums.view(-1)
        return 0.0 if flat is None else float(flat.dot(flat))

    def deliver(self) -> float:
        """Collective. Sends the gradient to the owners. Returns the squared norm of what came."""
        lookup, delivered = self._deliver()
        return float(self.engine.squared_norm(lookup, delivered))

    def update(self, rate: float, step: int) -> None:
        """Collective. As in torch, the gradient stays until it is zeroed."""
        if current_job().agree("an update", self._delivered is None):
            self._deliver()
        assert self._held is not None and self._delivered is not None
        self.engine.update(self._held.lookup, self._delivered, rate, step)
        self._held = self._delivered = None

    def _deliver(self) -> tuple[Lookup, torch.Tensor]:
        held, gradient = self._held, self._gradient
        if gradient is None:
            nothing = self.device.put(np.empty((0, self.engine.layout.width)))
            gradient = _Gradient(nothing, np.empty(0, np.int64))
        sums = gradient.sums.to(self.device.target)
        if current_job().agree("sending gradients", gradient.source is not held) or held is None:
            held = self.fetch(gradient.keys())
            sums = self._sum(sums, held.inverse, len(sums))
        held.lookup.weights.grad = sums
        self._delivered = self.engine.send_gradients(held.lookup)
        return held.lookup, self._delivered

    def _sum(self, rows: torch.Tensor, index: Array, count: int) -> torch.Tensor:
        kernels = self.engine.kernels
        return kernels.sum_by_index(rows, put_index(index, count, kernels, self.device))

    def _release(self) -> None:
        if self._held is not None:
            self.engine.release(self._held.lookup)
        self._held = self._delivered = None
