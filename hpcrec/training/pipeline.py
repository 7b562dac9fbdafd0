"""Batches with their rows, which are read, routed and loaded some steps ahead."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from hpcrec.arrays import Array
from hpcrec.batch import Batch
from hpcrec.embedding.engine import EmbeddingEngine, Lookup, Request
from hpcrec.embedding.keys import Keys
from hpcrec.runtime.meter import Meter
from hpcrec.runtime.workers import Pending

_Routed = Pending[tuple[Batch, Request] | None]  # None after the last batch.


@dataclass
class _Coming:
    routed: _Routed
    prefetched: Pending[None] | None = None


class Pipeline:
    """The engine's workers do the work. `batches` runs on the routing thread, if there is one."""

    def __init__(
        self,
        batches: Iterator[Batch],
        keys_of: Callable[[Array], Keys],
        engine: EmbeddingEngine,
        lookahead: int,
        burst: int,
        meter: Meter,
    ) -> None:
        """With a `burst` it routes so many batches in a row, and plans several in a row.

        Neither changes the order of what the cache sees.
        """
        if burst > 1 and not engine.workers.moving.threaded:  # A thread needs its work early.
            engine.workers.planning.put_calls_off()
        self._batches = batches
        self._keys_of = keys_of
        self._engine = engine
        self._workers = engine.workers
        self._lookahead = lookahead
        self._burst = burst
        self._meter = meter
        self._routed: deque[_Routed] = deque()  # Beyond the lookahead.
        self._ahead: deque[_Coming] = deque()

    def __iter__(self) -> Iterator[tuple[Batch, Lookup]]:
        while True:
            if not self._ahead:
                self._request_next()
            coming = self._ahead.popleft()
            with self._meter.phase("routing"):
                routed = coming.routed.result()
            with self._meter.phase("cache"):
                if routed is None:
                    self._workers.routing.finish()
                    self._workers.finish()
                    return
                if coming.prefetched is not None:
                    coming.prefetched.result()
            yield routed[0], self._engine.fetch(routed[1])

    def advance(self) -> None:
        """Collective. Starts the host's work for later steps: call it while the device is busy."""
        while len(self._ahead) < self._lookahead:
            self._request_next()

    def _request_next(self) -> None:
        if self._ahead:  # A batch is planned a step after its keys were sent, when they are there.
            last = self._ahead[-1]
            last.prefetched = self._workers.planning.submit(self._prefetch, last.routed)
        for _ in range(0 if self._routed else self._burst):
            self._routed.append(self._workers.routing.submit(self._route))
        self._ahead.append(_Coming(self._routed.popleft()))

    def _route(self) -> tuple[Batch, Request] | None:
        with self._meter.phase("data"):
            batch = next(self._batches, None)
        if batch is None:
            return None
        with self._meter.phase("routing"):
            return batch, self._engine.request(self._keys_of(batch.samples))

    def _prefetch(self, routed: _Routed) -> None:
        found = routed.result()
        self._engine.prefetch(found and found[1])
