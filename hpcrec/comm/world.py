"""The ranks of a job and their collectives, which all ranks call in one order.

The routing thread has a communicator of its own, and so an order of its own.
"""

import math
import socket
import threading
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

from hpcrec.arrays import Array
from hpcrec.runtime.meter import Meter, Traffic
from hpcrec.runtime.workers import Worker

if TYPE_CHECKING:
    from mpi4py import MPI

T = TypeVar("T")
Item = TypeVar("Item")

# Most installed MPIs keep counts and displacements in 32-bit integers.
MAX_MESSAGE_BYTES = (1 << 31) - 1


@dataclass(frozen=True)
class Exchange:
    """How many items this rank sends to each rank and receives from it."""

    send_counts: Array
    receive_counts: Array
    largest_count: int  # Between any two ranks, so that all agree on the number of pieces.

    def reversed(self) -> "Exchange":
        return Exchange(self.receive_counts, self.send_counts, self.largest_count)


class Arrival:
    """The result of an alltoall that may still be in flight."""

    def __init__(
        self, sent: Array, received: Array, request: "MPI.Request | None", meter: Meter
    ) -> None:
        self._sent = sent  # MPI reads it until the request ends.
        self._received = received
        self._request = request
        self._meter = meter

    def wait(self) -> Array:
        if self._request is not None:
            with self._meter.phase("exchange"):
                _finish(self._request)
            self._request = None
        return self._received


class _Alone:
    Get_rank = staticmethod(lambda: 0)
    Get_size = staticmethod(lambda: 1)
    allgather = staticmethod(lambda value: [value])
    gather = staticmethod(lambda value: [value])
    bcast = staticmethod(lambda value: value)


class World:
    """This rank's place in the job, and the collectives over MPI."""

    def __init__(self, comm: "MPI.Intracomm", max_message_bytes: int = MAX_MESSAGE_BYTES) -> None:
        self._comm = comm
        self._thread = threading.local()
        self.rank = comm.Get_rank()
        self.size = comm.Get_size()
        self.max_message_bytes = max_message_bytes
        self.meter = Meter()

    @staticmethod
    def alone() -> "World":
        """One rank without MPI, which login nodes may refuse to start."""
        return World(cast("MPI.Intracomm", _Alone()))

    @property
    def comm(self) -> "MPI.Intracomm":
        """The calling thread's."""
        return getattr(self._thread, "comm", self._comm)

    @contextmanager
    def communicator_for(self, worker: Worker) -> Iterator[None]:
        """Collective. Lets the worker's collectives run beside the caller's."""
        if self.size == 1 or not worker.threaded:
            yield
            return
        own = self.comm.Dup()
        worker.submit(setattr, self._thread, "comm", own)
        yield
        own.Free()  # Not after a failure, when the worker may still be waiting on it.

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    def allgather(self, value: T) -> list[T]:
        """For small Python values."""
        return self.comm.allgather(value)

    def collect(self, value: T) -> list[T]:
        """All ranks' Python values in rank order on rank 0, and none on the others."""
        return self.comm.gather(value) or []

    def spans_nodes(self) -> bool:
        return len(set(self.allgather(socket.gethostname()))) > 1

    def first_problem(self, problem: str | None) -> str | None:
        """The lowest rank's that has one, so that all ranks take the same way around it."""
        return next(filter(None, self.allgather(problem)), None)

    def largest(self, value: int) -> int:
        """Quick enough for every step."""
        if self.size == 1:
            return int(value)
        own, everyones = np.array([value], np.int32), np.empty(self.size, np.int32)
        with self.meter.phase("exchange"):
            _finish(self.comm.Iallgather(own, everyones))
        return int(max(everyones.tolist()))

    def tell_each(self, numbers: list[int]) -> list[int]:
        """Takes a number for each rank, and returns those for this one. Quick enough for a step."""
        told, heard = array("q", numbers), array("q", numbers)
        with self.meter.phase("exchange"):
            _finish(self.comm.Ialltoall(told, heard))
        return heard.tolist()

    def barrier(self) -> None:
        with self.meter.phase("exchange"):
            _finish(self.comm.Ibarrier())

    def sum(self, values: Array) -> Array:
        """Of a small array, in rank order, so that all ranks get the same bits every time."""
        everyones = np.empty((self.size, *values.shape), values.dtype)
        with self.meter.phase("allreduce"):
            _finish(self.comm.Iallgather(own := np.ascontiguousarray(values), everyones))
        self.meter.moved("dense", own.nbytes)
        return everyones.sum(0)

    def from_root(self, compute: Callable[[], T]) -> T:
        """Runs `compute` on rank 0 alone, and gives its small result to all."""
        return cast(T, self.comm.bcast(compute() if self.is_root else None))

    def share(self, function: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
        """All ranks give the same items and compute a share. All get the small results in order."""
        shares = self.allgather([function(item) for item in items[self.rank :: self.size]])
        return [shares[index % self.size][index // self.size] for index in range(len(items))]

    def agree_on(self, send_counts: Array) -> Exchange:
        """Tells every rank how many items it is about to get from this one."""
        told, heard = np.empty((2, self.size, 2), np.int64)
        told[:, 0], told[:, 1] = send_counts, max(send_counts.tolist())
        if self.size == 1:
            heard = told
        else:
            with self.meter.phase("exchange"):
                _finish(self.comm.Ialltoall(told, heard))
        self.meter.moved("counts", told[1:].nbytes)
        return Exchange(told[:, 0], heard[:, 0], max(heard[:, 1].tolist()))

    def count(self, kind: Traffic, exchange: Exchange, item_bytes: int) -> None:
        """Notes what leaves this rank."""
        counts = exchange.send_counts.tolist()
        self.meter.moved(kind, (sum(counts) - counts[self.rank]) * item_bytes)

    def fits_one_message(self, exchange: Exchange, item_bytes: int) -> bool:
        return exchange.largest_count * item_bytes <= self.max_message_bytes // self.size

    def gather(self, items: Array) -> Array:
        """All ranks' items in rank order on rank 0, and none on the others."""
        counts = np.zeros(self.size, np.int64)
        counts[0] = len(items)
        return self.alltoall(items, self.agree_on(counts))

    def send_to(self, destinations: Array, *columns: Array) -> list[Array]:
        """Sends item i of each column to rank destinations[i]."""
        order = np.argsort(destinations, kind="stable")
        exchange = self.agree_on(np.bincount(destinations, minlength=self.size))
        return [self.alltoall(column[order], exchange) for column in columns]

    def alltoall(self, items: Array, exchange: Exchange) -> Array:
        """Sends items, grouped by destination. They arrive grouped by source, in rank order."""
        return self.start_alltoall(items, exchange).wait()

    def start_alltoall(
        self, items: Array, exchange: Exchange, into: Array | None = None
    ) -> Arrival:
        items = np.ascontiguousarray(items)
        if self.size == 1 and into is None:
            return Arrival(items, items, None, self.meter)
        if into is None:
            into = np.empty((exchange.receive_counts.sum(), *items.shape[1:]), items.dtype)
        with self.meter.phase("exchange"):
            return Arrival(items, into, self._start(items, into, exchange), self.meter)

    def _start(self, items: Array, received: Array, exchange: Exchange) -> "MPI.Request | None":
        item_bytes = items.itemsize * math.prod(items.shape[1:])
        outgoing, send_bytes = _as_bytes(items), exchange.send_counts * item_bytes
        incoming, receive_bytes = _as_bytes(received), exchange.receive_counts * item_bytes
        if self.fits_one_message(exchange, item_bytes):
            return self.comm.Ialltoallv([outgoing, send_bytes], [incoming, receive_bytes])
        piece = self.max_message_bytes // self.size
        for start in range(0, exchange.largest_count * item_bytes, piece):
            window = slice(start, start + piece)
            self._swap(
                [part[window] for part in _split(outgoing, send_bytes)],
                [part[window] for part in _split(incoming, receive_bytes)],
            )
        return None

    def _swap(self, outgoing: list[Array], incoming: list[Array]) -> None:
        send_bytes = np.array([len(part) for part in outgoing])
        receive_bytes = np.array([len(part) for part in incoming])
        staged = np.empty(receive_bytes.sum(), np.uint8)
        self.comm.Alltoallv([np.concatenate(outgoing), send_bytes], [staged, receive_bytes])
        for target, part in zip(incoming, _split(staged, receive_bytes), strict=True):
            target[:] = part


def _finish(request: "MPI.Request") -> None:
    """Polls. Waiting would hand the work to Horovod's thread, which is slow on a shared core."""
    if threading.current_thread() is not threading.main_thread():
        request.Wait()  # Polling would keep taking the GIL from the training thread.
    while not request.Test():
        pass


def _as_bytes(items: Array) -> Array:
    return items.reshape(-1).view(np.uint8)


def _split(items: Array, counts: Array) -> list[Array]:
    return np.split(items, np.cumsum(counts)[:-1])
