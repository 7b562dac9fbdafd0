"""A rank's changed rows as they were at one moment, which a thread reads while training goes on.

Nothing is copied at that moment. The reader scans the slots and then the store, and a row that a
step is about to change, or to overwrite, is copied for it first. So each row leaves exactly once.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.embedding.kernels.interface import RowTable
from hpcrec.embedding.stores.store import Store, item_pieces
from hpcrec.embedding.stores.unsaved import Unsaved
from hpcrec.runtime.device import Device, Download

MOST_BACKLOG_BYTES = 128 << 20
# A download waits for the side stream, and so for up to a step. Larger pieces wait less often.
_DEVICE_PIECE_BYTES = 16 << 20


class Abandoned(Exception):
    """The snapshot was closed before it had been read."""


class Snapshot:
    """Iterate over it once, on any thread, for pieces of keys and rows. Widths may alternate."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._scans: list[Iterator[None]] = []
        self._on_close: list[Callable[[], None]] = []
        self._backlog: deque[tuple[Array, Download]] = deque()
        self._backlog_bytes = 0
        self._changed = threading.Condition()
        self._is_closed = False

    def include(self, scan: Iterator[None], on_close: Callable[[], None] = lambda: None) -> None:
        """Each step of the scan may `put` a piece."""
        self._scans.append(scan)
        self._on_close.append(on_close)

    def include_pieces(self, pieces: Iterable[tuple[Array, Array]]) -> None:
        """Takes rows that no step can change."""

        def scan() -> Iterator[None]:
            for keys, rows in pieces:
                self.put_from_host(keys, rows)
                yield

        self.include(scan())

    def put(self, keys: Array, rows: Download) -> None:
        with self._changed:
            if len(keys) and not self._is_closed:
                self._backlog.append((keys, rows))
                self._backlog_bytes += rows.staged.nbytes

    def put_from_host(self, keys: Array, rows: Array) -> None:
        self.put(keys, Download(torch.from_numpy(rows), None))

    def wait_for_room(self) -> None:
        """Holds training back if it touches unsaved rows faster than the reader takes them."""
        with self._changed:
            self._changed.wait_for(lambda: self._backlog_bytes <= MOST_BACKLOG_BYTES)

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        try:
            for scan in self._scans:
                for _ in scan:
                    yield from self._drain()
            yield from self._drain()
        finally:
            self.close()

    def close(self) -> None:
        """Any thread may call it. Afterwards the reader touches no store, and training is free."""
        with self._changed:
            self._is_closed, self._backlog_bytes = True, 0
            self._backlog.clear()
            self._changed.notify_all()
            hooks, self._on_close, self._scans = self._on_close, [], []
        for hook in hooks:
            hook()

    def _drain(self) -> Iterator[tuple[Array, Array]]:
        while True:
            with self._changed:
                if self._is_closed:
                    raise Abandoned
                if not self._backlog:
                    return
                keys, rows = self._backlog.popleft()
                self._backlog_bytes -= rows.staged.nbytes
                self._changed.notify_all()
            yield keys, (rows.staged if rows.done is None else self._device.collect(rows)).numpy()


class _Frozen:
    """The rows of one width in a snapshot. Its methods need the lock of their `GuardedStore`."""

    def __init__(
        self,
        snapshot: Snapshot,
        table: RowTable,
        slot_keys: Array,
        store: Store,
        columns: int,
        device: Device,
    ) -> None:
        self.snapshot = snapshot
        # A cache that grows gets another table, and leaves this one's unsaved rows as they are.
        self._table, self._slot_keys, self._slots = table, slot_keys, Unsaved(len(slot_keys))
        self._store, self._places = store, Unsaved(len(store))
        self._columns = columns
        self._device = device
        self._updated = device.mark()
        self._piece_rows = min(device.most_pinned_rows, _DEVICE_PIECE_BYTES // (4 * columns) + 1)

    def save_slots(self, slots: Array) -> None:
        """On the side stream, which every later update and load of these slots follows."""
        slots = slots[self._slots.take(slots)]
        slots, device = slots[self._slot_keys[slots] >= 0], self._device
        for start in range(0, len(slots), self._piece_rows):
            own = slots[start : start + self._piece_rows]
            keys = self._slot_keys[own]
            if self._places.count:
                self._places.take(self._store.places_of(keys))  # The store's copies are older.
            with device.side_stream(after=self._updated):
                self.snapshot.put(keys, device.download(self._table.read(device.put_index(own))))

    def save_stored(self, keys: Array) -> None:
        if len(keys := keys[self._places.take(self._store.places_of(keys))]):
            rows = np.empty((len(keys), self._columns), np.float32)
            self._store.read_written(keys, rows)
            self.snapshot.put_from_host(keys, rows)

    def scan(self) -> Iterator[None]:
        """The slots come first, since only they tell which stored rows are out of date."""
        count, size = self._slots.count, self._piece_rows
        if self._device.is_host:
            size = next(item_pieces(size, self._columns)).stop
        for start in range(0, count, size):
            self.save_slots(start + np.flatnonzero(self._slot_keys[start : start + size] >= 0))
            yield
        for keys, rows in self._store.items(self._places):
            self.snapshot.put_from_host(keys, rows)
            yield


class GuardedStore:
    """A `Store` that a snapshot's reader can share, and which saves a row before it is replaced."""

    def __init__(self, store: Store, columns: int, device: Device) -> None:
        self._store, self._columns, self._device = store, columns, device
        self._lock = threading.Lock()
        self._frozen: _Frozen | None = None

    @property
    def bytes_read(self) -> int:
        return self._store.bytes_read

    @property
    def bytes_written(self) -> int:
        return self._store.bytes_written

    def __len__(self) -> int:
        return len(self._store)

    def read_written(self, keys: Array, rows: Array) -> Array:
        with self._lock:
            return self._store.read_written(keys, rows)

    def write(self, keys: Array, rows: Array) -> None:
        if frozen := self._frozen:
            frozen.snapshot.wait_for_room()
        with self._lock:
            if self._frozen:
                self._frozen.save_stored(keys)
            self._store.write(keys, rows)

    def expect(self, rows: int) -> None:
        self._store.expect(rows)

    def freeze(self, snapshot: Snapshot, table: RowTable, slot_keys: Array) -> None:
        """Adds the store's rows, and those of slots whose key is not -1. No row may be moving."""
        assert self._frozen is None, "an earlier snapshot is still being read"
        self._frozen = _Frozen(snapshot, table, slot_keys, self._store, self._columns, self._device)
        snapshot.include(self._locked(self._frozen), self._thaw)

    def rows_now(self, table: RowTable, slot_keys: Array) -> Snapshot:
        """The same rows, for a caller that takes no step until it has read them, or given up."""
        snapshot, store, device = Snapshot(self._device), self._store, self._device
        snapshot.include(_Frozen(snapshot, table, slot_keys, store, self._columns, device).scan())
        return snapshot

    def before_changing(self, *slots: Array) -> None:
        """Must precede the side stream's work for a step that will update or empty these slots."""
        if frozen := self._frozen:
            frozen.snapshot.wait_for_room()
            with self._lock:
                for own in slots if self._frozen else ():
                    frozen.save_slots(own)

    def _locked(self, frozen: _Frozen) -> Iterator[None]:
        scan = frozen.scan()
        while True:
            with self._lock:
                if self._frozen is not frozen:
                    raise Abandoned
                if next(scan, "done"):
                    return
            yield

    def _thaw(self) -> None:
        with self._lock:
            self._frozen = None
