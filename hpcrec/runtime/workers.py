"""Threads that work ahead of the training thread.

Each runs its calls in the order given. So the order of all work follows from the program, and no
timing of threads can change a result.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_CLOSING_SECONDS = 2
_awaited: dict[int, "Worker"] = {}  # By the thread that waits.


class Pending(Generic[T]):
    """The result of a call that may still be running, or may have been put off."""

    def __init__(self, worker: "Worker", outcome: "list[T] | Future[T]") -> None:
        """A list is empty until its call has been made."""
        self._worker, self._outcome = worker, outcome

    def result(self) -> T:
        if isinstance(self._outcome, list):
            if not self._outcome:
                self._worker.finish()
            return self._outcome[0]
        _awaited[threading.get_ident()] = self._worker
        try:
            return self._outcome.result()
        finally:
            del _awaited[threading.get_ident()]


class Worker:
    """Runs calls on a thread, or at once, or puts them off.

    Unless they run at once, a failure also fails all later calls. One thread submits at a time.
    """

    def __init__(self, name: str, threaded: bool) -> None:
        self.threaded = threaded
        self.thread_id = 0
        self._name = name
        self._executor = ThreadPoolExecutor(1, initializer=self._start) if threaded else None
        self._last: Future[Any] | None = None
        self._failure: BaseException | None = None
        self._put_off: deque[tuple[Callable[..., Any], tuple[object, ...], list[Any]]] | None = None

    def put_calls_off(self) -> None:
        """Acts like a slow thread from now on: all calls wait until one's result is needed."""
        assert not self.threaded
        self._put_off = self._put_off or deque()

    def submit(self, function: Callable[..., T], *arguments: object) -> Pending[T]:
        if self._put_off is not None:
            outcome: list[T] = []
            self._put_off.append((function, arguments, outcome))
            return Pending(self, outcome)
        if self._executor is None:
            return Pending(self, [function(*arguments)])
        self._last = self._executor.submit(self._run, function, arguments)
        return Pending(self, self._last)

    def finish(self) -> None:
        """Waits for the calls so far."""
        while self._put_off:
            function, arguments, outcome = self._put_off[0]
            outcome.append(self._run(function, arguments))
            self._put_off.popleft()  # A call that failed stays, and fails every later wait.
        if self._last is not None:
            Pending(self, self._last).result()

    def close(self, seconds: float = 0) -> None:
        """Drops the calls that have not begun, and waits so long for the one that has."""
        self._failure = self._failure or RuntimeError(f"the {self._name} thread has been closed")
        if self._executor is not None:
            wait([self._last] if self._last else [], seconds)
            self._executor.shutdown(wait=False)

    def _start(self) -> None:
        self.thread_id, threading.current_thread().name = threading.get_ident(), self._name

    def _run(self, function: Callable[..., T], arguments: tuple[object, ...]) -> T:
        if self._failure is not None:
            raise self._failure
        try:
            return function(*arguments)
        except BaseException as error:
            self._failure = error
            raise


class Workers:
    """The stages that a batch passes before its step. With one CPU, the caller runs them all.

    Threads that share a core cost more than they save, so few CPUs get only the moving thread.
    Without a store, even that one would do little but contend for Python's lock.
    """

    def __init__(self, cpus: int = 1, has_store: bool = True) -> None:
        many = cpus > 3
        self.routing = Worker("routing", many)  # Deals samples, and sends keys to owners.
        self.planning = Worker("planning", many)  # Gives keys slots.
        self.moving = Worker("moving", many or (cpus > 1 and has_store))  # Fills and empties slots.
        # Sorts and uploads a batch's index: in a thread of its own, or the routing or moving one.
        self.indexing = Worker("indexing", cpus > 7) if many else self.moving

    def finish(self) -> None:
        """Afterwards the cache and the store are the caller's, until it submits more."""
        self.planning.finish()
        self.moving.finish()

    def close(self) -> None:
        """After a failure, the first two may wait for ranks that will never answer."""
        self.routing.close()
        self.planning.close()
        if self.indexing is not self.moving:
            self.indexing.close()
        self.moving.close(_CLOSING_SECONDS)  # The store's files close next.


def holdup(thread_id: int) -> int:
    """The thread that this one waits for in the end, or else itself."""
    while worker := _awaited.get(thread_id):
        thread_id = worker.thread_id
    return thread_id
