"""Routes the batches to come and loads their rows, while the model computes."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.engine import EmbeddingEngine, Request
from hpcrec.errors import InputError
from hpcrec.library.job import current_job
from hpcrec.library.rows import Fetched, Rows

Batch = TypeVar("Batch")

# Sending one batch's keys also loads the rows of the batch before it.
_DEPTH = 2


@dataclass(eq=False)
class _Coming:
    keys: Array
    requested: tuple[EmbeddingEngine, Request] | None = None
    started: bool = False  # The helper thread has been told to request it.
    passed: bool = False


class Lookahead:
    """Only a hint: a forward pass with other keys than were announced makes its own request."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._coming: list[_Coming] = []
        self._due: _Coming | None = None

    def over(self, batches: Iterable[Batch], keys_of: Callable[[Batch], Array]) -> Iterator[Batch]:
        # This only leaves notes, since a generator may be closed at any time, on any thread.
        ahead: deque[tuple[Batch, _Coming]] = deque()

        def hand_over() -> Iterator[Batch]:
            batch, self._due = ahead[0]
            yield batch
            ahead.popleft()[1].passed = True

        try:
            for batch in batches:
                ahead.append((batch, self._announce(keys_of, batch)))
                if len(ahead) > _DEPTH:
                    yield from hand_over()
            while ahead:
                yield from hand_over()
        finally:
            for _, coming in ahead:
                coming.passed = True

    def fetch(self, keys: Array) -> Fetched:
        """Collective."""
        due, request = self._due, None
        expected = due is not None and not due.passed and np.array_equal(keys, due.keys)
        if not current_job().begin("a forward pass", not expected) and due is not None:
            due.passed = True
            # Loading weights and an optimizer's first step replace the engine.
            if due.requested is not None and due.requested[0] is self._rows.engine:
                request, due.requested = due.requested[1], None
        for coming in [coming for coming in self._coming if coming.passed]:
            self._coming.remove(coming)
            if coming.requested is not None:
                engine, unused = coming.requested
                engine.cancel(unused)
        return self._rows.fetch(keys, request)

    def advance(self) -> None:
        """Collective. Nothing may touch the cache after it, until the next call begins."""
        if new := [coming for coming in self._coming if not coming.started]:
            for coming in new:
                coming.started = True
            current_job().meanwhile(functools.partial(self._request, new))

    def _request(self, new: list[_Coming]) -> None:
        for coming in new:
            current_job().agree("looking ahead at another batch")
            request = self._rows.engine.request(coming.keys)
            for part in request.parts:
                part.arrival.wait()  # The program may drop the model, and MPI's buffers with it.
            coming.requested = self._rows.engine, request

    def _announce(self, keys_of: Callable[[Batch], Array], batch: Batch) -> _Coming:
        try:
            coming = _Coming(keys_of(batch))
        except InputError:  # The batch's own forward pass will say so, unless it is left out.
            coming = _Coming(np.empty(0, np.int64))
        self._coming = [*(one for one in self._coming if one.started or not one.passed), coming]
        return coming
