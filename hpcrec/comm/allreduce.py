"""Sums one flat buffer of dense gradients over the ranks, with Horovod or mpi4py."""

from collections.abc import Callable

import torch

from hpcrec.comm.horovod import Horovod
from hpcrec.comm.world import World
from hpcrec.device import Device

Wait = Callable[[], object]


class Allreduce:
    def __init__(
        self, horovod: Horovod | None, world: World, device: Device, overlap: bool
    ) -> None:
        self.name = "mpi" if horovod is None else "horovod"
        self._horovod = horovod
        self._world = world
        self._device = device
        self._overlap = overlap

    def start(self, buffer: torch.Tensor) -> Wait:
        """Starts summing in place. The buffer holds the sum once the result has been called."""
        if self._world.size == 1:
            return lambda: None
        meter = self._world.meter
        meter.moved("dense", buffer.nbytes)
        with meter.phase("allreduce"):
            reaches = self._device.is_host or (self._horovod and self._horovod.takes_device_tensors)
            finish = self._start(buffer) if reaches else self._start_through_host(buffer)
            if not self._overlap:
                finish()
                return lambda: None
        return meter.phase("allreduce")(finish)

    def _start_through_host(self, buffer: torch.Tensor) -> Wait:
        download = self._device.download(buffer)

        def finish() -> None:
            staged = self._device.collect(download)
            self._start(staged)()
            buffer.copy_(staged, non_blocking=True)

        return finish

    def _start(self, buffer: torch.Tensor) -> Wait:
        if self._horovod is None:
            return lambda: self._sum_with_mpi(buffer)
        hvd = self._horovod.api
        handle = hvd.allreduce_async_(buffer, name="dense", op=hvd.Sum)
        return lambda: hvd.synchronize(handle)

    def _sum_with_mpi(self, buffer: torch.Tensor) -> None:
        from mpi4py import MPI

        # Blocking, because MPI promises a repeatable order of sums for this form.
        for piece in buffer.split(self._world.max_message_bytes // buffer.element_size()):
            self._world.comm.Allreduce(MPI.IN_PLACE, piece.numpy())
