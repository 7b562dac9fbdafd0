"""Batches with their rows, read and routed some steps ahead."""

from collections import deque
from collections.abc import Callable, Iterator

from hpcrec.arrays import Array
from hpcrec.batch import Batch
from hpcrec.embedding.engine import EmbeddingEngine, Lookup, Request
from hpcrec.meter import Meter


class Pipeline:
    def __init__(
        self,
        batches: Iterator[Batch],
        keys_of: Callable[[Array], Array],
        engine: EmbeddingEngine,
        lookahead: int,
        meter: Meter,
    ) -> None:
        self._batches = batches
        self._keys_of = keys_of
        self._engine = engine
        self._lookahead = lookahead
        self._meter = meter
        self._ahead: deque[tuple[Batch, Request]] = deque()

    def __iter__(self) -> Iterator[tuple[Batch, Lookup]]:
        while self._ahead or self._request_next():
            batch, request = self._ahead.popleft()
            yield batch, self._engine.fetch(request)

    def advance(self) -> None:
        """Collective. The host's work for later steps: call it while the device is busy."""
        while len(self._ahead) < self._lookahead and self._request_next():
            pass

    def _request_next(self) -> bool:
        with self._meter.phase("data"):
            batch = next(self._batches, None)
        if batch is not None:
            with self._meter.phase("routing"):
                keys = self._keys_of(batch.samples)
            self._ahead.append((batch, self._engine.request(keys)))
        return batch is not None
