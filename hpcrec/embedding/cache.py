"""One rank's rows on its device: a cache over the host store, or all of them."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch

from hpcrec.arrays import Array
from hpcrec.embedding.config import CacheConfig
from hpcrec.embedding.eviction import DatasetPolicy, LfuPolicy
from hpcrec.embedding.first_values import FirstValues
from hpcrec.embedding.kernels import RowKernels
from hpcrec.embedding.planner import SlotPlanner
from hpcrec.embedding.store import HostStore
from hpcrec.errors import InputError
from hpcrec.keymap import KeyMap

_WARM_UP_PIECE = 1 << 15  # Rows staged on the host at a time.


class Pinned(NamedTuple):
    slots: Array
    misses: int


@dataclass(frozen=True)
class Usage:
    slots: int
    peak_rows: int
    peak_needed: int
    evictions: int


class DeviceRows(Protocol):
    table: torch.Tensor  # [slots, columns]. It is replaced when slots are borrowed.

    def warm_up(self, keys: Array, counts: Array) -> None:
        """Takes this rank's most frequent keys, by falling count, before the first `pin`."""

    def pin(self, keys: Array, may_borrow: bool) -> Pinned | None:
        """Brings distinct keys' rows into slots until `release`. None if there is no room yet."""

    def release(self, slots: Array, changed: bool) -> None: ...

    def usage(self) -> Usage: ...


def _allocate(slots: int, columns: int, device: torch.device) -> torch.Tensor:
    try:
        return torch.empty(slots, columns, device=device)
    except RuntimeError as error:
        raise InputError(
            f"{slots:,} rows take {slots * columns * 4 / 1e9:,.1f} GB, which do not fit on "
            f"{device}. Cache fewer with --cache-ratio or --cache-rows, or use more ranks."
        ) from error


class CachedRows:
    def __init__(
        self,
        slots: int,
        config: CacheConfig,
        first_values: FirstValues,
        kernels: RowKernels,
        device: torch.device,
    ) -> None:
        self.table = _allocate(slots, first_values.layout.columns, device)
        policy = LfuPolicy(slots) if config.eviction == "lfu" else DatasetPolicy()
        self._planner = SlotPlanner(slots, policy)
        self._store = HostStore(first_values)
        self._kernels = kernels
        self._warm_rows = int(config.warmup_ratio * slots)

    def warm_up(self, keys: Array, counts: Array) -> None:
        keys, slots = self._planner.warm_up(keys, counts, self._warm_rows)
        for start in range(0, len(keys), _WARM_UP_PIECE):
            piece = slice(start, start + _WARM_UP_PIECE)
            self._kernels.scatter(self.table, slots[piece], self._store.read(keys[piece]))

    def pin(self, keys: Array, may_borrow: bool) -> Pinned | None:
        plan = self._planner.plan(keys, may_borrow)
        if plan is None:
            return None
        slots, columns = self.table.shape
        if self._planner.allocated > slots:
            larger = _allocate(self._planner.allocated, columns, self.table.device)
            larger[:slots] = self.table
            self.table = larger
        evicted = self._kernels.gather(self.table, plan.write_slots, columns)
        self._store.write(plan.write_keys, evicted.cpu().numpy())
        self._kernels.scatter(self.table, plan.load_slots, self._store.read(plan.load_keys))
        return Pinned(plan.slots, len(plan.load_keys))

    def release(self, slots: Array, changed: bool) -> None:
        self._planner.release(slots, changed)

    def usage(self) -> Usage:
        planner = self._planner
        return Usage(planner.capacity, planner.peak_rows, planner.peak_needed, planner.evictions)


class ResidentRows:
    """A slot for every row that this rank owns. Each is filled on first use and then stays."""

    def __init__(
        self, share: int, first_values: FirstValues, kernels: RowKernels, device: torch.device
    ) -> None:
        # The hash gives a rank ten deviations over its even share less than once in 10^20 runs.
        slots = share + 10 * math.isqrt(share) + 100
        self.table = _allocate(slots, first_values.layout.columns, device)
        self._share = share
        self._slot_of = KeyMap()
        self._first_values = first_values
        self._kernels = kernels

    def warm_up(self, keys: Array, counts: Array) -> None:
        """Nothing is ever evicted, so frequencies do not matter."""

    def pin(self, keys: Array, may_borrow: bool) -> Pinned:
        slots, new = self._slot_of.number(keys)
        self._kernels.scatter(self.table, slots[new], self._first_values.make(keys[new]))
        return Pinned(slots, misses=0)

    def release(self, slots: Array, changed: bool) -> None:
        """Rows stay."""

    def usage(self) -> Usage:
        return Usage(self._share, len(self._slot_of), peak_needed=0, evictions=0)
