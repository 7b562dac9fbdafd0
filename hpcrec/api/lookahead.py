"""Routes the batches to come and loads their rows, while the model computes."""

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from hpcrec.api.job import current_job
from hpcrec.api.rows import Fetched, Rows
from hpcrec.arrays import Array
from hpcrec.embedding.engine import EmbeddingEngine, Request
from hpcrec.errors import InputError

Batch = TypeVar("Batch")
Input = TypeVar("Input")

# One batch's rows are loaded, which a step has to wait for. Then the next one's keys are found.
_DEPTH = 2


@dataclass(eq=False)
class _Coming:
    keys_of: Callable[[], Array] | None  # Until they are found.
    keys: Array = field(default_factory=lambda: np.empty(0, np.int64))
    requested: tuple[EmbeddingEngine, Request] | None = None
    started: bool = False  # The helper thread has been told to request it.
    passed: bool = False

    def find_keys(self) -> None:
        if self.keys_of is not None:
            with suppress(InputError):  # The batch's own forward pass will say so.
                self.keys = self.keys_of()
            self.keys_of = None


class Lookahead:
    """Only a hint: a forward pass with other keys than were announced makes its own request."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._started: list[_Coming] = []
        self._due: _Coming | None = None
        self._following: list[_Coming] = []

    def over(
        self,
        batches: Iterable[Batch],
        input_of: Callable[[Batch], Input],
        keys_of: Callable[[Input], Array],
    ) -> Iterator[Batch]:
        """The user's `input_of` runs on their thread, and `keys_of` on the helper."""
        # This only leaves notes, since a generator may be closed at any time, on any thread.
        ahead: deque[tuple[Batch, _Coming]] = deque()

        def hand_over() -> Iterator[Batch]:
            self._due, *self._following = (coming for _, coming in ahead)
            yield ahead[0][0]
            ahead.popleft()[1].passed = True

        try:
            for batch in batches:
                ahead.append((batch, _Coming(functools.partial(keys_of, input_of(batch)))))
                if len(ahead) > _DEPTH:
                    yield from hand_over()
            while ahead:
                yield from hand_over()
        finally:
            for _, coming in ahead:
                coming.passed = True

    def fetch(self, keys: Array) -> Fetched:
        """Collective."""
        job, due, request = current_job(), self._due, None
        job.wait_for_helper()
        if due is not None and not due.started:  # Too late for it, as for a loop's first batch.
            due.passed = True
        expected = due is not None and not due.passed and np.array_equal(keys, due.keys)
        if not job.begin("a forward pass", not expected) and due is not None:
            due.passed = True
            # Loading weights and an optimizer's first step replace the engine.
            if due.requested is not None and due.requested[0] is self._rows.engine:
                request, due.requested = due.requested[1], None
        for coming in [coming for coming in self._started if coming.passed]:
            self._started.remove(coming)
            if coming.requested is not None:
                engine, unused = coming.requested
                engine.cancel(unused)
        return self._rows.fetch(keys, request)

    def advance(self) -> None:
        """Collective. Nothing may touch the cache after it, until the next call begins."""
        job, following, self._following = current_job(), self._following, []
        if following and not (following[0].passed or following[0].started):
            following[0].started = True
            self._started.append(following[0])
            job.meanwhile(functools.partial(self._request, following[0]))
            for later in following[1:]:
                job.afterwards(later.find_keys)

    def _request(self, coming: _Coming) -> None:
        coming.find_keys()
        current_job().agree("looking ahead at another batch")
        engine = self._rows.engine
        request = engine.request(coming.keys)
        for part in request.parts:
            part.arrival.wait()  # The program may drop the model, and MPI's buffers with it.
        coming.requested = engine, request
        engine.prefetch(request)
