"""The rows of one width, over all ranks. The engine's calls of the same names end here."""

from collections import deque
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.comm.transport import RowTransport
from hpcrec.comm.world import Arrival, Exchange, World
from hpcrec.embedding.cache.device_rows import DeviceRows, Pinned, Usage
from hpcrec.embedding.kernels.interface import Index, put_index
from hpcrec.embedding.keys import deduplicate
from hpcrec.embedding.sharding import WholeRows
from hpcrec.runtime.device import Device, Event
from hpcrec.runtime.workers import Pending, Workers

Pieces = Iterator[tuple[Array, Array]]  # Of keys and their rows.


class OwnerLookup(NamedTuple):
    """This rank's part in a lookup, as an owner."""

    exchange: Exchange
    pinned: Pinned
    items: int  # The keys that arrived, of which several ranks may have sent the same.
    slots: torch.Tensor
    places: Index | None  # Of each item among the slots. One rank sends no key twice.
    ready: Event  # The tensors and the slots' rows are on the device.


@dataclass(eq=False)
class PendingKeys:
    """Distinct keys on their way to their owners."""

    distinct: int
    exchange: Exchange
    arrival: Arrival
    owned: tuple[Array, Array | None] | None = None  # The keys that arrived, deduplicated.
    served: Pending[OwnerLookup] | None = None  # Once they have slots.


class RowGroup:
    """Routes the keys of one width to their owners, and serves those that this rank owns."""

    def __init__(
        self,
        rows: DeviceRows,
        shards: WholeRows,
        transport: RowTransport,
        workers: Workers,
        world: World,
        device: Device,
    ) -> None:
        self.layout = shards.layout
        self.rows = rows
        self.holds_whole_rows = shards.copies == 1
        self.sums_in_inboxes = self.holds_whole_rows and transport.shares_memory
        self._shards = shards
        self._transport = transport
        self._workers = workers
        self._world = world
        self._meter = world.meter
        self._device = device
        self._waiting: deque[PendingKeys] = deque()  # For room in the cache.

    def warm_up(self, keys: Array, counts: Array) -> None:
        keys, counts = self._deal(keys, np.tile(counts, self._shards.copies))
        by_count = np.argsort(-counts, kind="stable")
        self.rows.warm_up(keys[by_count], counts[by_count])

    def request(self, keys: Array) -> tuple[PendingKeys, Array | None]:
        """Takes distinct keys. Also gives the place of each one's row, if their order changes."""
        asked, places = self._ask(keys)
        if self._workers.routing.threaded or not self._transport.drives_mpi:
            asked.arrival.wait()  # No later wait would be sure to move them along.
        self._world.count("keys", asked.exchange, keys.itemsize)
        return asked, places

    def prefetch(self, asked: PendingKeys | None) -> None:
        if asked is not None:
            self._waiting.append(asked)
        # Whether a batch fits differs between ranks, so planning must issue no collective.
        while self._waiting and self._plan(self._waiting[0], may_borrow=False):
            pass

    def fetch(self, asked: PendingKeys) -> tuple[torch.Tensor, OwnerLookup]:
        with self._meter.phase("cache"):
            if asked.served is None:
                self._workers.planning.submit(self._plan, asked, True).result()
            assert asked.served is not None
            served = asked.served.result()
            self._device.receive(served.ready, (served.slots, *(served.places or ())))
            arrived = self._send_rows(served, asked.exchange.reversed())
        self._meter.handled("keys", len(served.pinned.slots))
        self._meter.handled("misses", served.pinned.misses)
        return self._shards.join(arrived), served

    def cancel(self, asked: PendingKeys) -> None:
        if asked.served is not None:
            self.rows.release(asked.served.result().pinned.slots, changed=False)
            return
        asked.arrival.wait()
        if asked in self._waiting:
            self._waiting.remove(asked)

    def send_gradients(self, served: OwnerLookup, gradients: torch.Tensor) -> torch.Tensor:
        return self._transport.send(self._shards.cut(gradients), served.exchange, "gradients")

    def send_sums(self, served: OwnerLookup, terms: torch.Tensor, index: Index) -> torch.Tensor:
        """Likewise for gradients that have yet to be summed by row. Needs `sums_in_inboxes`."""
        kernels, width = self.rows.kernels, self.layout.width
        ways = partial(kernels.deliver, terms, index), partial(kernels.sum_by_index, terms, index)
        with self._meter.phase("dense"):
            return self._transport.deliver(*ways, width, served.exchange, "gradients")

    def read(self, keys: Array) -> Array:
        """Takes distinct keys."""
        asked, places = self._ask(keys)
        held = self.rows.peek(asked.arrival.wait())
        arrived = self._world.alltoall(held, asked.exchange.reversed())
        rows: Array = self._shards.join(torch.from_numpy(arrived)).numpy()
        return rows if places is None else rows[places]

    def changed_rows(self) -> Pieces:
        if self.holds_whole_rows:
            yield from self.rows.changed_rows()
            return
        # All ranks have changed the same keys, but need not hold them in the same order.
        for keys, _ in in_step(self.rows.changed_rows(), self._world):
            own = keys[self._shards.placement.owners(keys) == self._world.rank]
            yield own, self.read(own)

    def owns_all(self, keys: Array) -> bool:
        return self.holds_whole_rows and bool(
            (self._shards.holders(keys) == self._world.rank).all()
        )

    def restore(self, keys: Array, rows: Array) -> None:
        keys, rows = self._deal(keys, self._shards.cut(torch.from_numpy(rows)).numpy())
        if len(keys):
            self.rows.restore(keys, rows)

    def usage(self) -> Usage:
        """A row counts once over all ranks, however many have a slice of it."""
        usage, copies = self.rows.usage(), self._shards.copies
        return Usage(*((count + self._world.rank % copies) // copies for count in astuple(usage)))

    def _send_rows(self, served: OwnerLookup, exchange: Exchange) -> torch.Tensor:
        table, wanted = self.rows.table, (served.slots, served.places)
        ways = partial(table.deliver, *wanted), partial(table.lookup, *wanted)
        return self._transport.deliver(*ways, self.rows.layout.width, exchange, "rows")

    def _ask(self, keys: Array) -> tuple[PendingKeys, Array | None]:
        outgoing, places, counts = self._shards.route(keys)
        exchange = self._world.agree_on(counts)
        arrival = self._world.start_alltoall(outgoing, exchange)
        return PendingKeys(len(keys), exchange, arrival), places

    def _deal(self, keys: Array, items: Array) -> list[Array]:
        shards = self._shards
        return self._world.send_to(shards.holders(keys), np.tile(keys, shards.copies), items)

    def _plan(self, asked: PendingKeys, may_borrow: bool) -> bool:
        """Returns whether the keys have slots now."""
        if asked.served is not None:
            return True
        if asked.owned is None:
            with self._meter.phase("routing"):
                arrived = asked.arrival.wait()
                asked.owned = deduplicate(arrived) if self._world.size > 1 else (arrived, None)
        keys, places = asked.owned
        with self._meter.phase("cache"):
            if (pinned := self.rows.pin(keys, may_borrow)) is None:
                return False
            asked.served = self._workers.moving.submit(self._upload, asked.exchange, pinned, places)
        if asked in self._waiting:
            self._waiting.remove(asked)
        return True

    def _upload(self, exchange: Exchange, pinned: Pinned, places: Array | None) -> OwnerLookup:
        """On the side stream, and so behind the loads of these rows."""
        device, count = self._device, len(pinned.slots)
        with device.side_stream():
            slots = device.put_index(pinned.slots)
            if places is None:
                return OwnerLookup(exchange, pinned, count, slots, None, device.mark())
            index = put_index(places, count, self.rows.kernels, device)
            return OwnerLookup(exchange, pinned, len(places), slots, index, device.mark())


def in_step(pieces: Pieces, world: World) -> Pieces:
    """Collective. Adds empty pieces, until no rank has any left."""
    nothing = np.empty(0, np.int64), np.empty((0, 0), np.float32)
    while world.largest((piece := next(pieces, None)) is not None):
        world.meter.beat()
        yield piece or nothing
