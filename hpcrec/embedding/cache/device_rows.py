"""One rank's rows on its device: a cache over the store, or all of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.embedding.cache.planner import CachePlan, SlotPlanner
from hpcrec.embedding.cache.policies import POLICIES
from hpcrec.embedding.cache.resident import ResidentPlanner
from hpcrec.embedding.cache.snapshot import GuardedStore, Snapshot
from hpcrec.embedding.cache.transfers import Transfers
from hpcrec.embedding.config import CacheConfig, RowLayout
from hpcrec.embedding.initializer import RowInitializer
from hpcrec.embedding.kernels.interface import RowKernels, RowTable
from hpcrec.embedding.stores.store import Store
from hpcrec.errors import InputError
from hpcrec.runtime.device import Device, Event
from hpcrec.runtime.meter import Meter
from hpcrec.runtime.workers import Workers

_GROWTH_PIECE = 1 << 16  # Rows copied at a time.


class Pinned(NamedTuple):
    """Slots that keep their rows until they are released."""

    slots: Array
    misses: int


@dataclass(frozen=True)
class Usage:
    """What a cache has held and needed so far, in rows."""

    slots: int = 0
    peak_rows: int = 0
    peak_needed: int = 0
    evictions: int = 0
    stored_rows: int = 0


class DeviceRows:
    """Rows move on the side stream, while the main one computes with other, pinned slots.

    The planner belongs to the planning thread, and the store to the moving thread. Methods that
    read both need the workers to have finished.
    """

    def __init__(
        self,
        slots: int,
        table_rows: Array,
        config: CacheConfig,
        first: RowInitializer,
        store: Store,
        kernels: RowKernels,
        workers: Workers,
        device: Device,
        meter: Meter,
    ) -> None:
        self._config = config
        self.layout = first.layout
        self._store = GuardedStore(store, first.layout.columns, device)
        self._workers = workers
        self.kernels = kernels
        self._device = device
        self._meter = meter
        self._planner: SlotPlanner | ResidentPlanner
        if config.no_cache:
            self._planner = ResidentPlanner(slots, table_rows)
            self.table = self._allocate(self._planner.allocated)
        else:
            self.table = self._allocate(slots)  # First, as this explains a size that cannot fit.
            self._planner = SlotPlanner(slots, POLICIES[config.eviction].make(slots))
        self._transfers = Transfers(self._store, first, device, meter)
        self._released = self._moved = device.mark()

    def warm_up(self, keys: Array, counts: Array) -> None:
        """Takes this rank's most frequent keys, by falling count, before the first `pin`."""
        self._workers.finish()
        rows = int(self._config.warmup_ratio * self._planner.capacity)
        with self._device.side_stream(after=self._released):
            self._transfers.load(self.table, *self._planner.warm_up(keys, counts, rows))
            self._moved = self._device.mark()

    def pin(self, keys: Array, may_borrow: bool) -> Pinned | None:
        """Gives distinct keys slots until `release`. None if there is no room yet.

        Their rows are there for later work of the moving thread, on the side stream.
        """
        planner, evictions = self._planner, self._planner.evictions
        if (plan := planner.plan(keys, may_borrow)) is None:
            return None
        self._meter.handled("evictions", planner.evictions - evictions)
        self._workers.moving.submit(self._move, plan, planner.allocated, self._released)
        return Pinned(plan.slots, 0 if self._config.no_cache else len(plan.load_keys))

    def release(self, slots: Array, changed: bool) -> None:
        """The work on these slots must have been given to the device, but need not be done."""
        self._workers.planning.submit(self._unpin, slots, changed, self._device.mark())

    def retune(self, layout: RowLayout) -> None:
        self.layout = layout
        self.table.retune(layout)

    def bytes_in_use(self) -> int:
        """At least what `changed_rows` would give."""
        return (len(self._store) + self._planner.peak_rows) * (8 + 4 * self.layout.columns)

    def changed_rows(self) -> Iterator[tuple[Array, Array]]:
        """Every key that training has changed, once, with its row, in small pieces."""
        self._transfers.settle()
        yield from self._store.rows_now(self.table, self._planner.changed_keys())

    def freeze(self, snapshot: Snapshot) -> None:
        """Adds what `changed_rows` would give now. No slot may be pinned."""
        self._transfers.settle()
        self._store.freeze(snapshot, self.table, self._planner.changed_keys())

    def peek(self, keys: Array) -> Array:
        """The keys' rows as they are now, wherever they are."""
        self._transfers.settle()
        slots = self._planner.find(keys)
        rows = np.empty((len(keys), self.layout.columns), np.float32)
        rows[slots < 0] = self._transfers.stored_rows(keys[slots < 0])
        rows[slots >= 0] = self._download(slots[slots >= 0])
        return rows

    def expect(self, rows: int) -> None:
        """A hint of how many `restore` will be given."""
        if not isinstance(self._planner, ResidentPlanner):
            self._store.expect(rows)

    def restore(self, keys: Array, rows: Array) -> None:
        """Takes what `changed_rows` gave, before the warm-up."""
        if not isinstance(self._planner, ResidentPlanner):
            self._store.write(keys, rows)
            return
        slots = self._planner.plan(keys, may_borrow=False).slots
        self.table.write(self._device.put_index(slots), self._device.put(rows))
        self._unpin(slots, True, self._device.mark())

    def usage(self) -> Usage:
        self._transfers.settle()
        planner = self._planner
        return Usage(
            planner.capacity,
            planner.peak_rows,
            planner.peak_needed,
            planner.evictions,
            len(self._store),
        )

    def _unpin(self, slots: Array, changed: bool, released: Event) -> None:
        self._planner.release(slots, changed)
        self._released = released

    def _move(self, plan: CachePlan, allocated: int, released: Event) -> None:
        if allocated > len(self.table):  # Only for a step that is waiting, so no other is running.
            self._grow(allocated)
            released = self._device.mark()
        store, meter = self._store, self._meter
        read, written = store.bytes_read, store.bytes_written
        with self._device.side_stream(after=released):
            self._transfers.settle()
            store.before_changing(plan.write_slots, plan.slots)
            self._transfers.write_back(self.table, plan.write_keys, plan.write_slots)
            self._transfers.load(self.table, plan.load_keys, plan.load_slots)
            self._moved = self._device.mark()
        meter.moved("store_read", store.bytes_read - read)
        meter.moved("store_written", store.bytes_written - written)

    def _download(self, slots: Array) -> Array:
        device = self._device
        device.follow(self._moved)
        return device.collect(device.download(self.table.read(device.put_index(slots)))).numpy()

    def _grow(self, slots: int) -> None:
        self._device.follow(self._moved)
        larger = self._allocate(slots)
        for piece in torch.arange(len(self.table), device=self._device.target).split(_GROWTH_PIECE):
            larger.write(piece, self.table.read(piece))
        self.table = larger

    def _allocate(self, slots: int) -> RowTable:
        try:
            return self.kernels.table(slots, self.layout, self._device.target)
        except RuntimeError as error:
            if not (self._device.is_host or isinstance(error, torch.OutOfMemoryError)):
                raise
            limit = "" if self._device.is_host else " within --memory-fraction"
            raise InputError(
                f"{slots:,} rows take {slots * self.layout.columns * 4 / 1e9:,.1f} GB, which do "
                f"not fit on {self._device.target}{limit}. Cache fewer with --cache-ratio or "
                "--cache-rows, or use more ranks."
            ) from error
