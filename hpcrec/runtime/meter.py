"""Where the training thread's time goes, and what all threads of its rank move."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal

Phase = Literal["data", "routing", "exchange", "cache", "dense", "allreduce", "device", "other"]
Traffic = Literal[
    "samples", "counts", "keys", "rows", "gradients", "dense",
    "loaded", "written_back", "store_read", "store_written",
]  # fmt: skip
Load = Literal["samples", "keys", "misses", "evictions"]

_NO_PHASE = nullcontext()


@dataclass(frozen=True)
class MeterReading:
    seconds: dict[Phase, float] = field(default_factory=lambda: defaultdict(float))
    traffic: dict[Traffic, int] = field(default_factory=lambda: defaultdict(int))
    load: dict[Load, int] = field(default_factory=lambda: defaultdict(int))

    def add(self, other: "MeterReading") -> None:
        for name, totals in vars(self).items():
            for key, amount in getattr(other, name).items():
                totals[key] += amount


class Meter:
    """Time counts for the innermost phase alone, so the phases add up to the wall time.

    Only the thread that made it has phases. Its waits for other threads count for their phase.
    """

    def __init__(self) -> None:
        self.annotate: Callable[[str], AbstractContextManager[object]] | None = None
        self._thread = threading.get_ident()
        self._counting = threading.Lock()
        self._reading = MeterReading()
        self._phase: Phase = "other"
        self._since = time.perf_counter()

    @property
    def current_phase(self) -> Phase:
        return self._phase

    @property
    def idle_seconds(self) -> float:
        """Since the last change of phase, or `beat`. Any thread may ask."""
        return time.perf_counter() - self._since

    def beat(self) -> None:
        """Shows that long work is going on."""
        if threading.get_ident() == self._thread:
            self._switch_to(self._phase)

    def phase(self, name: Phase) -> AbstractContextManager[None]:
        return _InPhase(self, name) if threading.get_ident() == self._thread else _NO_PHASE

    def moved(self, kind: Traffic, size: int) -> None:
        with self._counting:
            self._reading.traffic[kind] += size

    def handled(self, kind: Load, count: int) -> None:
        with self._counting:
            self._reading.load[kind] += count

    def take(self) -> MeterReading:
        """All since the last call."""
        self.beat()
        with self._counting:
            reading, self._reading = self._reading, MeterReading()
        return reading

    def _switch_to(self, name: Phase) -> Phase:
        outer, now = self._phase, time.perf_counter()
        self._reading.seconds[outer] += now - self._since
        self._phase, self._since = name, now
        return outer


class _InPhase:
    """A class, since a step has dozens of these, and a generator costs three times as much."""

    __slots__ = "_annotation", "_meter", "_name", "_outer"

    def __init__(self, meter: Meter, name: Phase) -> None:
        self._meter, self._name = meter, name
        self._annotation = meter.annotate(name) if meter.annotate else None

    def __enter__(self) -> None:
        self._outer = self._meter._switch_to(self._name)
        if self._annotation:
            self._annotation.__enter__()

    def __exit__(self, *failure: Any) -> None:
        if self._annotation:
            self._annotation.__exit__(*failure)
        if failure[0] is None:
            self._meter._switch_to(self._outer)
