"""Small tables, which every rank holds whole and trains as a dense layer."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.comm.world import World
from hpcrec.embedding.initializer import RowInitializer
from hpcrec.embedding.kernels.interface import RowKernels
from hpcrec.embedding.keys import ID_BITS, pack_keys
from hpcrec.embedding.stores.store import item_pieces
from hpcrec.runtime.device import Device


class ReplicatedRows:
    """The replicated tables of one width, one after another. Every rank makes the same updates."""

    def __init__(
        self, sizes: Array, first: RowInitializer, kernels: RowKernels, world: World, device: Device
    ) -> None:
        """`sizes` has the rows of each of the engine's tables, with 0 for those held elsewhere."""
        self.layout = first.layout
        self.count = int(sizes.sum())
        self.sizes, self.first_slots = sizes, np.cumsum(sizes) - sizes
        self._first = first
        self._world = world
        self._device = device
        tables = np.repeat(np.arange(len(sizes)), sizes)
        self._keys = pack_keys(tables, np.arange(self.count) - self.first_slots[tables])
        self._slots = device.put_index(np.arange(self.count))
        self._table = kernels.table(self.count, self.layout, device.target)
        for piece in item_pieces(self.count, self.layout.columns):
            self._table.initialize(self._slots[piece], device.put_index(self._keys[piece]), first)

    def weights(self) -> torch.Tensor:
        """[rows, width]"""
        return self._table.lookup(self._slots, None)

    def update(self, gradients: torch.Tensor, rate: float, step: int) -> None:
        """Takes the [rows, width] gradients of all ranks' samples."""
        layout = self.layout
        if layout.is_adam:  # Dense Adam adds eps after the bias correction, and sparse Adam before.
            eps = layout.eps * math.sqrt(1 - layout.betas[1] ** step)
            self._table.retune(replace(layout, eps=eps))
        self._table.update(self._slots, None, gradients, rate, step)

    def read(self, keys: Array) -> Array:
        device = self._device
        return device.collect(device.download(self._table.read(self._slots_of(keys)))).numpy()

    def changed_rows(self) -> Iterator[tuple[Array, Array]]:
        """This rank's share of them, as they are at this call."""
        own = self._keys[self._world.rank :: self._world.size]
        pieces = (own[piece].copy() for piece in item_pieces(len(own), self.layout.columns))
        return self._changed_among([(keys, self.read(keys)) for keys in pieces])

    def restore(self, keys: Array, rows: Array) -> None:
        """Collective. Takes rows from any one rank."""
        for sent_keys, sent_rows in self._world.allgather((keys, rows)):
            if len(sent_keys):
                self._table.write(self._slots_of(sent_keys), self._device.put(sent_rows))

    def _changed_among(self, pieces: list[tuple[Array, Array]]) -> Iterator[tuple[Array, Array]]:
        for keys, rows in pieces:
            if (changed := (rows != self._first.make(keys)).any(1)).any():
                yield keys[changed], rows[changed]

    def _slots_of(self, keys: Array) -> torch.Tensor:
        ids = keys & ((1 << ID_BITS) - 1)
        return self._device.put_index(self.first_slots[keys >> ID_BITS] + ids)
