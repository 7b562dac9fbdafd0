"""Copies to and from a rank's device, and the order of work on it.

The CPU is a device too, on which copies and waits cost nothing, so all devices share one path.
"""

import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.runtime.meter import Meter

Event = Any

_NO_STREAM = nullcontext()


class Download(NamedTuple):
    staged: torch.Tensor  # Not to be read before `Device.collect`.
    done: Event


class Device:
    """A rank's GPU, or its CPU as a device whose copies and events cost nothing."""

    def __init__(
        self,
        target: torch.device,
        meter: Meter,
        most_pinned_rows: int = sys.maxsize,
        overlap: bool = True,
    ) -> None:
        self.target = target
        self.is_host = target.type == "cpu"
        self.most_pinned_rows = most_pinned_rows
        self._meter = meter
        self._runtime = torch.get_device_module(target)
        stream = self._runtime.Stream if overlap else self._runtime.current_stream
        self._side, self._uploads = stream(), stream()

    def stage(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """A host buffer for one copy. torch recycles page-locked ones once their copy is over."""
        pinned = not self.is_host and (len(shape) < 2 or shape[0] <= self.most_pinned_rows)
        return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=pinned)

    def upload(self, staged: torch.Tensor, into: torch.Tensor | None = None) -> torch.Tensor:
        """The buffer must not be changed afterwards."""
        if into is not None:
            return into.copy_(staged, non_blocking=True)
        return staged if self.is_host else staged.to(self.target, non_blocking=True)

    def put(self, values: Array, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        staged = self.stage(*values.shape, dtype=dtype)
        staged.numpy()[...] = values
        return self.upload(staged)

    def put_index(self, index: Array) -> torch.Tensor:
        """Takes integers that will not change, and so need no copy on the host."""
        tensor = torch.from_numpy(index)
        return tensor if self.is_host else self.put(index, tensor.dtype)

    def put_indexes(self, *indexes: Array) -> Sequence[torch.Tensor]:
        """Likewise for several int64 vectors, which cross in one copy."""
        if self.is_host:
            return [*map(torch.from_numpy, indexes)]
        sizes = [*map(len, indexes)]
        staged = self.stage(sum(sizes), dtype=torch.int64)
        np.concatenate(indexes, out=staged.numpy())
        return self.upload(staged).split_with_sizes(sizes)

    def download(self, tensor: torch.Tensor) -> Download:
        """On the host, the result is the tensor itself."""
        if not self.is_host:
            tensor = self.stage(*tensor.shape, dtype=tensor.dtype).copy_(tensor, non_blocking=True)
        return Download(tensor, self.mark())

    def collect(self, download: Download) -> torch.Tensor:
        self.wait_for(download.done)
        return download.staged

    def mark(self) -> Event:
        """The end of the work that the current stream has been given so far."""
        if self.is_host:
            return None
        event = self._runtime.Event(blocking=True)  # A thread that waits for it frees its core.
        event.record()
        return event

    def follow(self, event: Event) -> None:
        """Holds back the current stream's later work. The host goes on."""
        if not self.is_host:
            self._runtime.current_stream().wait_event(event)

    def receive(self, event: Event, values: Iterable[object]) -> None:
        """Lets the current stream use the tensors among `values`, made on another by `event`."""
        if not self.is_host:
            self.follow(event)
            stream = self._runtime.current_stream()
            for value in values:
                if isinstance(value, torch.Tensor):
                    value.record_stream(stream)  # Or its memory could be recycled too soon.

    def wait_for(self, event: Event) -> None:
        """The one place where the host waits for the device."""
        if not self.is_host:
            with self._meter.phase("device"):
                event.synchronize()

    def side_stream(self, after: Event = None) -> AbstractContextManager[object]:
        """For moving rows. Tensors made in here leave only through `receive`."""
        if self.is_host:
            return _NO_STREAM
        if after is not None:
            self._side.wait_event(after)
        return self._runtime.stream(self._side)

    def upload_stream(self) -> AbstractContextManager[object]:
        """Likewise, for copies that need not wait for any step."""
        return _NO_STREAM if self.is_host else self._runtime.stream(self._uploads)

    def enter_thread(self) -> None:
        """A CUDA-aware MPI may go on with a GPU's transfer in any thread that calls it."""
        if self.target.type == "cuda":
            torch.cuda.set_device(self.target)

    def limit_memory(self, fraction: float) -> None:
        if not self.is_host:
            self._runtime.set_per_process_memory_fraction(fraction)

    def peak_memory_bytes(self) -> int | None:
        return None if self.is_host else int(self._runtime.max_memory_allocated())
