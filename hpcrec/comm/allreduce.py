"""Sums one flat buffer of dense gradients over the ranks, with Horovod, the group or mpi4py."""

from collections.abc import Callable

import torch

from hpcrec.comm.group import Group
from hpcrec.comm.horovod import Horovod
from hpcrec.comm.world import World
from hpcrec.runtime.device import Device

Wait = Callable[[], object]


class Allreduce:
    """Starts a sum over the ranks, which goes on while the caller does other work."""

    def __init__(
        self,
        channel: Horovod | Group | None,
        world: World,
        device: Device,
        overlap: bool,
        fixed_order: bool = True,
    ) -> None:
        self.name = "mpi" if channel is None else channel.name
        self._channel = channel
        self._world = world
        self._device = device
        self._overlap = overlap
        self._fixed_order = fixed_order

    def start(self, buffer: torch.Tensor) -> Wait:
        """Starts summing in place. The buffer holds the sum once the result has been called.

        Rows may be exchanged in between.
        """
        if self._world.size == 1:
            return lambda: None
        meter = self._world.meter
        meter.moved("dense", buffer.nbytes)
        with meter.phase("allreduce"):
            finish = self._start(buffer)
            if not self._overlap:
                finish()
                return lambda: None

        def wait() -> None:
            with meter.phase("allreduce"):
                finish()

        return wait

    def total(self, number: torch.Tensor) -> torch.Tensor:
        """Of one number from each rank. Only the group spares the host a wait for the device."""
        world, device = self._world, self._device
        if world.size == 1:
            return number
        if isinstance(self._channel, Group):
            terms = number.new_zeros(world.size)
            terms[world.rank] = number
            self._channel.sum(terms)  # Adding zeros is exact in any order.
            return terms.sum()
        own = float(device.collect(device.download(number.reshape(1))))
        with world.meter.phase("allreduce"):
            return number.new_full((), sum(world.allgather(own)))

    def _start(self, buffer: torch.Tensor) -> Wait:
        channel = self._channel
        if isinstance(channel, Group):
            add = channel.sum_in_fixed_order if self._fixed_order else channel.sum
            return lambda: add(buffer)
        if self._device.is_host:
            return self._start_on_host(buffer)
        if channel is None or not channel.takes_device_tensors:
            return self._start_through_host(buffer)
        # Horovod's thread would launch an earlier sum before the rows' exchange on some ranks and
        # after it on others, and two NCCL communicators, or NCCL and MPI, then deadlock.
        return lambda: channel.start_sum(buffer)()

    def _start_through_host(self, buffer: torch.Tensor) -> Wait:
        download = self._device.download(buffer)

        def finish() -> None:
            staged = self._device.collect(download)
            self._start_on_host(staged)()
            buffer.copy_(staged, non_blocking=True)

        return finish

    def _start_on_host(self, buffer: torch.Tensor) -> Wait:
        if isinstance(self._channel, Horovod):
            return self._channel.start_sum(buffer)
        return lambda: self._sum_with_mpi(buffer)

    def _sum_with_mpi(self, buffer: torch.Tensor) -> None:
        from mpi4py import MPI

        # Blocking, because MPI promises a repeatable order of sums for this form.
        for piece in buffer.split(self._world.max_message_bytes // buffer.element_size()):
            self._world.comm.Allreduce(MPI.IN_PLACE, piece.numpy())
