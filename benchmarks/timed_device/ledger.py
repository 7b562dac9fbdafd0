"""What each thread has asked of the device, and what the stand-in itself has cost it."""

import functools
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any


class Ledger:
    """Only its own thread writes to it."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.launches: Counter[str] = Counter()  # By operation.
        self.own_seconds = 0.0
        self.is_inside = False


class _Local(threading.local):
    def __init__(self) -> None:
        self.ledger = by_thread[threading.get_native_id()] = Ledger()


by_thread: dict[int, Ledger] = {}
local = _Local()
kernel_spans: list[tuple[float, float]] = []
step_began = 0.0  # The training loop's watcher moves it on.


def overhead(function: Callable[..., Any]) -> Callable[..., Any]:
    """Books the function's CPU time to the stand-in."""

    @functools.wraps(function)
    def timed(*arguments: Any, **options: Any) -> Any:
        ledger = local.ledger
        if ledger.is_inside:
            return function(*arguments, **options)
        ledger.is_inside, started = True, time.thread_time()
        try:
            return function(*arguments, **options)
        finally:
            ledger.own_seconds += time.thread_time() - started
            ledger.is_inside = False

    return timed


def busy_seconds(start: float, end: float) -> float:
    """In which a kernel ran on any stream."""
    busy, reached = 0.0, start
    for first, last in sorted(kernel_spans):
        first, last = max(first, reached), min(last, end)
        if last > first:
            busy, reached = busy + last - first, last
    return busy
