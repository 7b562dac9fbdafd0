"""What `torch.get_device_module` returns: streams and events on the wall clock.

A stream is only the time at which its work will be over. Streams do not slow each other down.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.timed_device import costs, ledger


class Stream:
    def __init__(self, device: object = None, priority: int = 0) -> None:
        self.free_at = 0.0
        self._lock = threading.Lock()

    def occupy(self, seconds: float, not_before: float = 0.0) -> tuple[float, float]:
        with self._lock:
            start = max(self.free_at, time.perf_counter(), not_before)
            self.free_at = start + seconds
        return start, start + seconds

    def wait_event(self, event: "Event") -> None:
        self.occupy(0, event.done_at)

    def wait_stream(self, other: "Stream") -> None:
        self.occupy(0, other.free_at)

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def synchronize(self) -> None:
        self.record_event().synchronize()


class Event:
    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        self.done_at = self._recorded_at = 0.0

    def record(self, stream: Stream | None = None) -> None:
        self.done_at, self._recorded_at = (stream or _current.stream).free_at, time.perf_counter()

    def wait(self, stream: Stream | None = None) -> None:
        (stream or _current.stream).wait_event(self)

    def query(self) -> bool:
        return self.done_at <= time.perf_counter()

    def synchronize(self) -> None:
        """A wait counts even if the work is over, so that counts do not depend on timing."""
        ledger.local.ledger.counts["waits"] += self._recorded_at > ledger.step_began
        if (left := self.done_at - time.perf_counter()) > 0:
            time.sleep(left)


class _Current(threading.local):
    stream = Stream()


_current = _Current()


def launch(name: str, seconds: float, kernels: int = 1) -> None:
    ledger.local.ledger.launches[name] += kernels
    ledger.kernel_spans.append(_current.stream.occupy(seconds))


def transfer(size: int) -> None:
    counts = ledger.local.ledger.counts
    counts["copies"] += 1
    counts["pcie_bytes"] += size
    _current.stream.occupy(costs.COPY_SECONDS + size / costs.PCIE_RATE)


def current_stream(device: object = None) -> Stream:
    return _current.stream


def default_stream(device: object = None) -> Stream:
    return _Current.stream


def set_stream(chosen: Stream) -> None:
    _current.stream = chosen


@contextmanager
def stream(chosen: Stream | None) -> Iterator[None]:
    previous = _current.stream
    _current.stream = chosen or previous
    try:
        yield
    finally:
        _current.stream = previous


def synchronize(device: object = None) -> None:
    _current.stream.synchronize()


def mem_get_info(device: object = None) -> tuple[int, int]:
    return costs.MEMORY_BYTES, costs.MEMORY_BYTES


def max_memory_allocated(device: object = None) -> int:
    """Memory is not modelled."""
    return 0


memory_allocated = memory_reserved = max_memory_reserved = current_device = max_memory_allocated


def set_device(*_: object) -> None:
    """There is one device."""


empty_cache = reset_peak_memory_stats = set_per_process_memory_fraction = set_device
