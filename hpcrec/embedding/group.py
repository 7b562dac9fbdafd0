"""The rows of one width, over all ranks. The engine's calls of the same names end here."""

from collections import deque
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.comm.transport import RowTransport
from hpcrec.comm.world import Arrival, Exchange, World
from hpcrec.device import Device
from hpcrec.embedding.cache import DeviceRows, Pinned, Usage
from hpcrec.embedding.kernels import Index, put_index
from hpcrec.embedding.keys import deduplicate
from hpcrec.embedding.sharding import WholeRows

Pieces = Iterator[tuple[Array, Array]]  # Of keys and their rows.


@dataclass(eq=False)
class Asked:
    """Keys on their way to their owners."""

    inverse: Array  # From each key to its place among this rank's distinct keys.
    distinct: int
    exchange: Exchange
    arrival: Arrival
    owned: tuple[Array, Array] | None = None  # The keys that arrived, deduplicated.
    pinned: Pinned | None = None


class Served(NamedTuple):
    """This rank's part in a lookup, as an owner."""

    exchange: Exchange
    pinned: Pinned
    slots: torch.Tensor
    places: Index  # Of each key that arrived, among the slots.


class RowGroup:
    def __init__(
        self,
        rows: DeviceRows,
        shards: WholeRows,
        transport: RowTransport,
        world: World,
        device: Device,
    ) -> None:
        self.layout = shards.layout
        self.rows = rows
        self._shards = shards
        self._transport = transport
        self._world = world
        self._meter = world.meter
        self._device = device
        self._waiting: deque[Asked] = deque()

    def warm_up(self, keys: Array, counts: Array) -> None:
        keys, counts = self._deal(keys, np.tile(counts, self._shards.copies))
        by_count = np.argsort(-counts, kind="stable")
        self.rows.warm_up(keys[by_count], counts[by_count])

    def request(self, keys: Array) -> Asked:
        self.prefetch()
        self._waiting.append(asked := self._ask(keys))
        self._world.count("keys", asked.exchange, keys.itemsize)
        return asked

    def prefetch(self) -> None:
        # Whether a batch fits differs between ranks, so planning must issue no collective.
        while self._waiting and self._plan(self._waiting[0], may_borrow=False):
            pass

    def fetch(self, asked: Asked) -> tuple[torch.Tensor, Served]:
        device, pinned = self._device, asked.pinned or self._plan(asked, may_borrow=True)
        assert pinned is not None and asked.owned is not None
        self._meter.handled("keys", len(pinned.slots))
        self._meter.handled("misses", pinned.misses)
        with self._meter.phase("cache"):
            slots = device.put_index(pinned.slots)
            places = put_index(asked.owned[1], len(slots), self.rows.kernels, device)
            device.follow(pinned.loaded)
            outgoing = self.rows.table.lookup(slots, places)
        arrived = self._transport.send(outgoing, asked.exchange.reversed(), "rows")
        return self._shards.join(arrived), Served(asked.exchange, pinned, slots, places)

    def cancel(self, asked: Asked) -> None:
        if asked.pinned is None:
            asked.arrival.wait()
            self._waiting.remove(asked)
        else:
            self.rows.release(asked.pinned.slots, changed=False)

    def send_gradients(self, served: Served, gradients: torch.Tensor) -> torch.Tensor:
        return self._transport.send(self._shards.cut(gradients), served.exchange, "gradients")

    def read(self, keys: Array) -> Array:
        asked = self._ask(keys)
        held = self.rows.peek(asked.arrival.wait())
        arrived = self._world.alltoall(held, asked.exchange.reversed())
        rows: Array = self._shards.join(torch.from_numpy(arrived)).numpy()[asked.inverse]
        return rows

    def changed_rows(self) -> Pieces:
        if self._shards.copies == 1:
            yield from self.rows.changed_rows()
            return
        # All ranks have changed the same keys, but need not hold them in the same order.
        for keys, _ in in_step(self.rows.changed_rows(), self._world):
            own = keys[self._shards.placement.owners(keys) == self._world.rank]
            yield own, self.read(own)

    def restore(self, keys: Array, rows: Array) -> None:
        keys, rows = self._deal(keys, self._shards.cut(torch.from_numpy(rows)).numpy())
        if len(keys):
            self.rows.restore(keys, rows)

    def usage(self) -> Usage:
        """A row counts once over all ranks, however many have a slice of it."""
        usage, copies = self.rows.usage(), self._shards.copies
        return Usage(*((count + self._world.rank % copies) // copies for count in astuple(usage)))

    def _ask(self, keys: Array) -> Asked:
        with self._meter.phase("routing"):
            outgoing, inverse, counts = self._shards.route(keys)
        exchange = self._world.agree_on(counts)
        arrival = self._world.start_alltoall(outgoing, exchange)
        return Asked(inverse, len(outgoing) // self._shards.copies, exchange, arrival)

    def _deal(self, keys: Array, items: Array) -> list[Array]:
        shards = self._shards
        return self._world.send_to(shards.holders(keys), np.tile(keys, shards.copies), items)

    def _plan(self, asked: Asked, may_borrow: bool) -> Pinned | None:
        if asked.owned is None:
            with self._meter.phase("routing"):
                asked.owned = deduplicate(asked.arrival.wait())
        with self._meter.phase("cache"):
            asked.pinned = self.rows.pin(asked.owned[0], may_borrow)
        if asked.pinned is not None:
            self._waiting.remove(asked)
        return asked.pinned


def in_step(pieces: Pieces, world: World) -> Pieces:
    """Collective. Adds empty pieces, until no rank has any left."""
    nothing = np.empty(0, np.int64), np.empty((0, 0), np.float32)
    while world.largest((piece := next(pieces, None)) is not None):
        world.meter.beat()
        yield piece or nothing
