"""Streams whose work runs only when the host waits for it."""

import threading
from collections import deque
from contextlib import contextmanager
from itertools import islice

import torch

from tests.standin import module

_running = threading.RLock()
_streams = []


class Stream:
    def __init__(self, device=None, priority=0):
        self.pending = deque()  # Callables, and the (stream, position) pairs to wait for.
        self.queued = 0
        self.finished = 0
        self.awaited = {}  # How much of each other stream precedes this one's next op.
        self.freed_blocks = []
        self.captured = None  # The work of a graph, while this stream records one.
        _streams.append(self)

    def wait_event(self, event):
        event.wait(self)

    def wait_stream(self, other):
        self.wait_event(other.record_event())

    def record_event(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def synchronize(self):
        self.drain("stream")

    def enqueue(self, work):
        if self.captured is not None:
            self.captured.append(work)
            return
        with _running:
            self.pending.append(work)
            self.queued += 1
            if callable(work) and self is not _default:
                module.side_stream_ops += 1

    def drain(self, kind):
        if self.captured is not None:
            raise RuntimeError("operation not permitted when stream is capturing")
        module.host_waits.append(kind)
        self.run_until(self.queued)

    def run_until(self, position):
        with _running, plain_host_ops():
            if module.awaited_streams_run_first:
                for work in list(islice(self.pending, max(position - self.finished, 0))):
                    if not callable(work):
                        Stream.run_until(*work)
            while self.finished < position:
                work = self.pending.popleft()
                self.finished += 1
                if callable(work):
                    work()
                else:
                    Stream.run_until(*work)


class Event:
    def __init__(self, enable_timing=False, blocking=False):
        self._stream = _default  # As in CUDA, an event that was never recorded is complete.
        self._position = 0
        self._preceding = {}

    def record(self, stream=None):
        self._stream = stream or current_stream()
        self._position = self._stream.queued
        self._preceding = {**self._stream.awaited, self._stream: self._position}

    def wait(self, stream=None):
        waiter = stream or current_stream()
        waiter.enqueue((self._stream, self._position))
        for other, position in self._preceding.items():
            waiter.awaited[other] = max(position, waiter.awaited.get(other, 0))

    def synchronize(self):
        module.host_waits.append("event")
        self._stream.run_until(self._position)

    def query(self):
        """Runs nothing, so polling alone never ends."""
        return self._stream.finished >= self._position


_default = Stream()
_thread = threading.local()


def current_stream(device=None):
    return getattr(_thread, "stream", _default)


@contextmanager
def stream(chosen):
    previous = current_stream()
    _thread.stream = chosen or previous
    try:
        yield
    finally:
        _thread.stream = previous


def synchronize(device=None):
    module.host_waits.append("device")
    # Newest first: running the default stream first would hide a side stream's missing wait.
    for each in reversed(_streams):
        each.run_until(each.queued)


@contextmanager
def plain_host_ops():
    """Queued work must not see the autograd or autocast state of whoever forces it."""
    with torch._C._AutoDispatchBelowADInplaceOrView(), torch._C._DisableAutocast(), torch.no_grad():
        yield
