"""Turns `--cache-ratio auto` and `--host-memory auto` into sizes, from the memory that is free."""

import dataclasses
import math
import socket
from bisect import bisect_left
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.comm.world import World
from hpcrec.embedding.cache.eviction import KNOWN_KEYS_PER_SLOT
from hpcrec.runtime.device import Device
from hpcrec.runtime.host_memory import available_bytes
from hpcrec.training.config import TrainConfig
from hpcrec.training.memory.footprint import PER_SLOT, Demand, Footprint, footprint
from hpcrec.training.setup import machine

# These margins are assumed, not measured on a GPU.
_LIBRARIES_ON_DEVICE = 1.5e9  # Kernels that load at first use, and cuBLAS's and NCCL's buffers.
_PER_PEER, _MOST_PEERS = 16e6, 256  # NCCL connects two ranks when they first exchange.
_USABLE_SHARE = 0.9  # Of a memory. The rest is for fragmentation and errors of the estimates.
_STEP_COPIES = 2  # Evaluation, and a captured graph, get memory of their own.
_MOST_STEPS_IN_FLIGHT = 8

_SPARE_ON_HOST = 512 << 20  # For each rank's staging buffers and checkpoints.
_BOOKKEEPING_SHARE = 1 / 4  # Of a node's memory.
_FILE_STORE_SHARE = 3 / 4  # Of what is left, as the page cache needs some too.
_LEAST_FILE_STORE = 64 << 20
_MOST_SLOTS = 1 << 30  # On a rank, which numbers them in 32 bits.
_MOST_COUNTED_KEYS = 1 << 22
_LARGE_CACHE_ROWS = 1 << 25

SizedBy = Literal["setting", "default", "tables", "dataset", "gpu memory", "host memory"]
Frequent = Callable[[int], tuple[Array, Array]]

_REASONS = {
    "tables": "all rows fit on the GPU",
    "dataset": "the dataset has no more ids",
    "gpu memory": "the model and a step need the rest of the GPU's memory",
    "host memory": "host memory has no room for the bookkeeping of more",
}


class Room(NamedTuple):
    """In bytes, with an entry for each rank."""

    device: Array | None  # What its tensors may take. None without a GPU, or if that is unknown.
    host: Array  # What is free on its node.
    nodes: Array  # Its node's number.

    def on_node(self, sizes: Array) -> Array:
        totals: Array = np.bincount(self.nodes, sizes)[self.nodes]
        return totals


class Sizing(NamedTuple):
    config: TrainConfig  # With no `auto` left.
    sized_by: SizedBy
    lines: list[str]
    most_counted: float = math.inf

    @property
    def store(self) -> Literal["none", "file", "memory"]:
        cache = self.config.cache
        return "none" if cache.no_cache else "file" if cache.store_dir else "memory"

    def choices(self) -> dict[str, str]:
        """Under their names in the summary."""
        return {"cache_sized_by": self.sized_by, "store": self.store}

    def counting(self, most_frequent: Frequent) -> Frequent:
        """Counting and warm-up would grow with the slots, and gain little from rare keys."""
        return lambda limit: most_frequent(int(min(limit, self.most_counted)))


def size_here(config: TrainConfig, demand: Demand, device: Device, world: World) -> Sizing:
    """Collective. All ranks work from the same measurements, and so agree."""
    free = None
    if config.cache.is_auto and not device.is_host:
        free = np.array(world.allgather(_free_on_device(config, device.target, world)))
    hosts, memory = zip(*world.allgather((socket.gethostname(), available_bytes())), strict=True)
    room = Room(free, np.array(memory), np.unique(hosts, return_inverse=True)[1])
    return size_for(config, demand, not device.is_host, room)


def usable_on_device(config: TrainConfig, free: float, total: int, taken: int, ranks: int) -> float:
    """Of a rank's `free` bytes. Libraries need some, which --memory-fraction does not count."""
    fraction = 1 if config.device.memory_fraction is None else config.device.memory_fraction
    libraries = _LIBRARIES_ON_DEVICE + _PER_PEER * min(ranks - 1, _MOST_PEERS)
    return max(0, min(max(free - libraries, free / 2), fraction * total - taken))


def _free_on_device(config: TrainConfig, target: torch.device, world: World) -> float:
    runtime = torch.get_device_module(target)
    runtime.empty_cache()  # An earlier launch's tables may still be reserved.
    runtime.mem_get_info()  # Each rank on a GPU must have its context before any of them looks.
    own = machine.gpu_identity() if target.type == "cuda" else world.rank
    sharers = world.allgather(own).count(own)
    free, total = runtime.mem_get_info()
    return usable_on_device(config, free / sharers, total, runtime.memory_reserved(), world.size)


def size_for(config: TrainConfig, demand: Demand, on_gpu: bool, room: Room) -> Sizing:
    sizing = _size_cache(config, demand, on_gpu, room)
    if config.cache.host_memory != "auto":
        return sizing
    config, lines = _place_store(sizing.config, demand, on_gpu, room)
    return sizing._replace(config=config, lines=sizing.lines + lines)


def _size_cache(config: TrainConfig, demand: Demand, on_gpu: bool, room: Room) -> Sizing:
    if not config.cache.is_auto:
        return Sizing(config, "setting", [])
    default = _with_default_cache(config, demand)
    if room.device is None:
        return Sizing(default, "default", [])
    if (precision := config.tables.store_precision) != "fp32":
        # Free memory varies between launches, and the same command must repeat itself.
        notice = (
            f"With --store-precision {precision} the cache's size changes the result, so it does "
            "not follow the GPU's free memory. Give --cache-ratio a number for a larger cache."
        )
        return Sizing(default, "default", [notice])
    sized, sized_by = _fill_device(default, demand, room.device, room)
    size = "none" if sized.cache.no_cache else f"{sized.cache.cache_rows:,} rows"
    lines = [f"Automatic cache: {size}, as {_REASONS[sized_by]}."]
    counted = max(_MOST_COUNTED_KEYS, KNOWN_KEYS_PER_SLOT * default.cache.total_slots(demand.rows))
    return Sizing(sized, sized_by, lines, counted)


def _with_default_cache(config: TrainConfig, demand: Demand) -> TrainConfig:
    """Cuts a large one to the dataset's ids. Tables of raw hashes are nearly empty."""
    if config.cache.cache_ratio == "auto" and demand.default_slots is not None:
        return _with_cache(config, cache_ratio=None, cache_rows=demand.default_slots)
    config, ids = _with_cache(config, cache_ratio=None), int(demand.ids.sum())
    if config.cache.total_slots(demand.rows) <= max(ids, _LARGE_CACHE_ROWS):
        return config
    return _with_cache(config, cache_rows=ids)


def _fill_device(
    default: TrainConfig, demand: Demand, usable: Array, room: Room
) -> tuple[TrainConfig, SizedBy]:
    def with_rows(rows: int) -> TrainConfig:
        return _with_cache(default, cache_rows=rows)

    def need(config: TrainConfig) -> Footprint:
        return footprint(config, demand, True, demand.rows_in_use(config))

    plain = need(default)
    in_flight = 2 * (min(default.cache.lookahead, _MOST_STEPS_IN_FLIGHT) + 1) * plain.step_rows
    on_device = _USABLE_SHARE * usable - _STEP_COPIES * plain.model - plain.replicas - in_flight
    # The margins are wide, and should not cost a small GPU the default cache.
    on_device = np.maximum(on_device, np.minimum(plain.cache, usable / 4))

    spare = _spare_on_host(plain, room) + room.on_node(plain.bookkeeping)
    whole = _with_cache(default, cache_rows=None, no_cache=True)
    resident = need(whole)
    if (resident.cache <= on_device).all() and (room.on_node(resident.bookkeeping) <= spare).all():
        return whole, "tables"

    # Bookkeeping must not push out a store that fits beside the default cache.
    beside_store = spare - room.on_node(_store_bytes(default, demand))
    keeps_store = beside_store >= room.on_node(plain.bookkeeping)
    on_host = np.minimum(
        _BOOKKEEPING_SHARE * room.host, np.where(keeps_store, beside_store, np.inf)
    )

    def obstacle(rows: int) -> SizedBy | None:
        found = need(with_rows(rows))
        if (found.cache > on_device).any():
            return "gpu memory"
        too_many = (found.bookkeeping > PER_SLOT * _MOST_SLOTS).any()
        return (
            "host memory" if too_many or (room.on_node(found.bookkeeping) > on_host).any() else None
        )

    most = int(demand.touched[[not table.replicated for table in demand.placement.tables]].sum())
    rows = bisect_left(range(1, most + 1), True, key=lambda rows: obstacle(rows) is not None)
    return with_rows(rows), (obstacle(rows + 1) if rows < most else None) or "dataset"


def _place_store(
    config: TrainConfig, demand: Demand, on_gpu: bool, room: Room
) -> tuple[TrainConfig, list[str]]:
    in_memory = _with_cache(config, store_dir=None, host_memory=None)
    if config.cache.no_cache:
        return in_memory, []
    stores = room.on_node(_store_bytes(config, demand))
    need = footprint(in_memory, demand, on_gpu, demand.rows_in_use(config))
    spare = _spare_on_host(need, room)
    if (stores <= spare).all():
        return in_memory, []
    share = (_FILE_STORE_SHARE * spare / room.on_node(np.ones(len(spare)))).min()
    memory, worst = max(int(share), _LEAST_FILE_STORE), np.argmax(stores - spare)
    return _with_cache(config, host_memory=memory), [
        f"A node's rows may take {stores[worst] / 1e9:,.1f} GB, and it has room for "
        f"{max(spare[worst], 0) / 1e9:,.1f} GB. So each rank keeps {memory / 1e9:,.1f} GB of its "
        f"store in memory, and the rest in {config.cache.store_dir}."
    ]


def _store_bytes(config: TrainConfig, demand: Demand) -> Array:
    """In memory. A checkpoint is loaded into the store, so this counts the cached rows too."""
    uncached = _with_cache(config, cache_ratio=None, cache_rows=0, store_dir=None, host_memory=None)
    return footprint(uncached, demand, True, demand.rows_in_use(config)).store


def _spare_on_host(need: Footprint, room: Room) -> Array:
    """On each rank's node, for the stores."""
    taken = room.on_node(need.fixed_on_host + need.reading + _SPARE_ON_HOST)
    spare: Array = _USABLE_SHARE * room.host - taken
    return spare


def _with_cache(config: TrainConfig, **changes: Any) -> TrainConfig:
    return dataclasses.replace(config, cache=dataclasses.replace(config.cache, **changes))
