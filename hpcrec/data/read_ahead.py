"""Decodes pieces in a thread, before they are needed."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from hpcrec.arrays import Array

_FEWEST_AHEAD = 4


class ReadAhead:
    """Ranks take turns to use up their pieces, but refill them at one even pace.

    If each decoded in its own turn, ranks with no spare core would wait for each other.
    """

    def __init__(self, pieces: Iterator[Array], count: int) -> None:
        """With a count of 0, `take` decodes."""
        self._pieces = pieces
        self._count = count
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="reader")
        self._ahead: deque[Future[Array | None]] = deque()
        self._due = 0.0
        self.refill(count)

    def take(self) -> Array | None:
        """None after the last piece."""
        if not self._count:
            return next(self._pieces, None)
        if len(self._ahead) <= _FEWEST_AHEAD:
            self._submit()
        return self._ahead.popleft().result()

    def refill(self, pieces: float) -> None:
        whole, self._due = divmod(self._due + pieces, 1)
        for _ in range(min(int(whole), self._count - len(self._ahead))):
            self._submit()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _submit(self) -> None:
        self._ahead.append(self._thread.submit(next, self._pieces, None))
