"""Triton's launches and NCCL's collectives, which do not pass through torch's operations."""

from typing import Any

import torch

from benchmarks.timed_device import costs, runtime
from benchmarks.timed_device.ledger import overhead


@overhead
def launch_triton(kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
    """A kernel touches each tensor once, but of a `table` only `count` rows."""
    if not programs:
        return
    named = dict(zip(kernel.arg_names, arguments, strict=False))
    size = 0
    if named.pop("table", None) is not None:
        passes = 2 if "rate" in named else 1  # An update reads and writes.
        size = passes * named["count"] * constants["COLUMNS"] * 4
    size += costs.bytes_in(list(named.values()))
    runtime.launch(kernel.__name__, costs.kernel_seconds(size))


class Nccl:
    """Takes the place of torch's ProcessGroupNCCL, between GPUs that NVLink joins.

    No rank waits for another in it.
    """

    def __init__(self, ranks: int) -> None:
        self._away = (ranks - 1) / ranks

    @overhead
    def alltoall_base(self, incoming: torch.Tensor, outgoing: torch.Tensor, *_: object) -> None:
        self._send("alltoall", max(incoming.nbytes, outgoing.nbytes))

    @overhead
    def allreduce(self, buffers: list[torch.Tensor], *_: object) -> None:
        self._send("allreduce", 2 * costs.bytes_in(buffers))

    def _send(self, name: str, size: int) -> None:
        runtime.launch(name, costs.COLLECTIVE_SECONDS + self._away * size / costs.NVLINK_RATE)
