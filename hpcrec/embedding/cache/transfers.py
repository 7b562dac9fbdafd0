"""Rows on their way between the slots and the store."""

from collections.abc import Iterator

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.cache.snapshot import GuardedStore
from hpcrec.embedding.initializer import RowInitializer
from hpcrec.embedding.kernels.interface import RowTable
from hpcrec.jit import kernel
from hpcrec.runtime.device import Device, Download
from hpcrec.runtime.meter import Meter

_MOST_PIECE_BYTES = 1 << 26


class Transfers:
    """One piece in each direction is in flight at a time, which bounds the staging buffers.

    A step's rows usually make one piece. This then waits only for an earlier step's copies.
    """

    def __init__(
        self, store: GuardedStore, first: RowInitializer, device: Device, meter: Meter
    ) -> None:
        self._store = store
        self._first = first
        self._columns = columns = first.layout.columns
        self._device = device
        self._meter = meter
        self._piece_rows = min(device.most_pinned_rows, _MOST_PIECE_BYTES // (4 * columns))
        self._leaving: tuple[Array, Download] | None = None
        first.ranges_on(device.target)  # Now, so that no step waits for this copy.
        self._loaded = device.mark()

    def write_back(self, table: RowTable, keys: Array, slots: Array) -> None:
        """Call `settle` before these keys are loaded again."""
        for piece in self._pieces(len(keys)):
            self.settle()
            rows = table.read(self._device.put_index(slots[piece]))
            self._leaving = keys[piece], self._device.download(rows)
            self._meter.moved("written_back", rows.nbytes)

    def settle(self) -> None:
        if self._leaving is not None:
            (keys, download), self._leaving = self._leaving, None
            self._store.write(keys, self._device.collect(download).numpy())

    def load(self, table: RowTable, keys: Array, slots: Array) -> None:
        """Only rows that the store has cross to the device, which makes the others itself."""
        device = self._device
        for piece in self._pieces(len(keys)):
            device.wait_for(self._loaded)
            stored, new_slots, new_keys = slots[:0], slots[piece], keys[piece]
            if len(self._store):
                staged = device.stage(len(new_keys), self._columns)
                written = self._store.read_written(new_keys, staged.numpy())
                stored, new_slots, new_keys = _stored_and_new(written, new_slots, new_keys)
            targets, *new = device.put_indexes(stored, new_slots, new_keys)
            if len(stored):
                table.write(targets, rows := device.upload(staged[: len(stored)]))
                self._meter.moved("loaded", rows.nbytes)
            if len(new_keys):
                table.initialize(new[0], new[1], self._first)
            self._loaded = device.mark()

    def stored_rows(self, keys: Array) -> Array:
        """What `load` would put into slots, on the host."""
        rows = np.empty((len(keys), self._columns), np.float32)
        written = self._store.read_written(keys, rows)
        rows[written] = rows[: np.count_nonzero(written)].copy()
        self._first.fill(rows, np.flatnonzero(~written), keys[~written])
        return rows

    def _pieces(self, count: int) -> Iterator[slice]:
        return (slice(at, at + self._piece_rows) for at in range(0, count, self._piece_rows))


@kernel
def _stored_and_new(written: Array, slots: Array, keys: Array) -> tuple[Array, Array, Array]:
    """The slots of the written rows, and the slots and keys of the others, without a branch."""
    stored, new_slots, new_keys = np.empty_like(slots), np.empty_like(slots), np.empty_like(keys)
    old = new = 0
    for i in range(len(slots)):
        stored[old], new_slots[new], new_keys[new] = slots[i], slots[i], keys[i]
        old, new = old + written[i], new + 1 - written[i]
    return stored[:old], new_slots[:new], new_keys[:new]
