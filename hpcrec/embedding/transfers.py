"""Rows on their way between the slots and the store."""

from collections.abc import Iterator

from hpcrec.arrays import Array
from hpcrec.device import Device, Download
from hpcrec.embedding.kernels import RowTable
from hpcrec.embedding.stores.store import Store
from hpcrec.meter import Meter

_MOST_PIECE_BYTES = 1 << 26


class Transfers:
    """One piece in each direction is in flight at a time, which bounds the staging buffers.

    A step's rows usually make one piece. The host then waits only for an earlier step's copies.
    """

    def __init__(self, store: Store, columns: int, device: Device, meter: Meter) -> None:
        self._store = store
        self._columns = columns
        self._device = device
        self._meter = meter
        self._piece_rows = min(device.most_pinned_rows, _MOST_PIECE_BYTES // (4 * columns))
        self._leaving: tuple[Array, Download] | None = None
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
        device = self._device
        for piece in self._pieces(len(keys)):
            device.wait_for(self._loaded)
            staged = device.stage(len(keys[piece]), self._columns)
            self._store.read(keys[piece], staged.numpy())
            table.write(device.put_index(slots[piece]), device.upload(staged))
            self._loaded = device.mark()
            self._meter.moved("loaded", staged.nbytes)

    def _pieces(self, count: int) -> Iterator[slice]:
        return (slice(at, at + self._piece_rows) for at in range(0, count, self._piece_rows))
