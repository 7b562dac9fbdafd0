"""The alltoall of rows and of their gradients, which live on the device."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Literal

import torch

from hpcrec.comm.group import Group
from hpcrec.comm.horovod import Horovod
from hpcrec.comm.shared_memory import Delivery, SharedMemory
from hpcrec.comm.world import Exchange, World
from hpcrec.errors import InputError
from hpcrec.runtime.device import Device
from hpcrec.runtime.recycling import Recycler

_Kind = Literal["rows", "gradients"]


class RowTransport:
    """Over the channel if given one, else over mpi4py, as is all that shared memory cannot hold.

    The group takes device memory, and `direct` hands it to Horovod or MPI. Otherwise rows go
    through the host, which any MPI can do.
    """

    def __init__(
        self,
        channel: Horovod | Group | SharedMemory | None,
        world: World,
        device: Device,
        direct: bool,
    ) -> None:
        self.name = "mpi" if channel is None else channel.name
        # Else a rank must finish its MPI requests before it sends, or a peer may wait on them.
        self.drives_mpi = not isinstance(channel, Group)
        self._shared = channel if isinstance(channel, SharedMemory) else None
        self._channel = None if isinstance(channel, SharedMemory) else channel
        self._world = world
        self._device = device
        self._direct = direct
        self._recycler = Recycler()

    @property
    def shares_memory(self) -> bool:
        return self._shared is not None

    def send(self, rows: torch.Tensor, exchange: Exchange, kind: _Kind) -> torch.Tensor:
        """Rows are grouped by destination, and arrive grouped by source."""
        if self._world.size == 1:
            return rows
        with self._world.meter.phase("exchange"):
            fill = partial(Delivery.fill, rows=rows)
            return self.deliver(fill, lambda: rows, rows.shape[1], exchange, kind)

    def deliver(
        self,
        write: Callable[[Delivery], None],
        make: Callable[[], torch.Tensor],
        width: int,
        exchange: Exchange,
        kind: _Kind,
    ) -> torch.Tensor:
        """Likewise for rows yet to be made: where they are wanted if possible, or else here."""
        if self._world.size == 1:
            return make()
        self._world.count(kind, exchange, 4 * width)
        if self._shared and (delivery := self._shared.begin(exchange, width)):
            write(delivery)
            return delivery.finish()
        return self._send(make(), exchange)

    def _send(self, rows: torch.Tensor, exchange: Exchange) -> torch.Tensor:
        world, device, channel = self._world, self._device, self._channel
        row_bytes = rows.shape[1] * rows.element_size()
        with world.meter.phase("exchange"):
            shape = sum(exchange.receive_counts.tolist()), rows.shape[1]
            in_one_piece = world.fits_one_message(exchange, row_bytes)
            if isinstance(channel, Group) or (channel and self._direct and in_one_piece):
                return channel.alltoall(rows, exchange)
            if self._direct and in_one_piece:
                return self._send_directly(rows, exchange, shape)
            outgoing = device.collect(device.download(rows))
            if channel and in_one_piece:
                return device.upload(channel.alltoall(outgoing, exchange))
            incoming = self._recycler.empty(*shape) if device.is_host else device.stage(*shape)
            world.start_alltoall(outgoing.numpy(), exchange, into=incoming.numpy()).wait()
            return device.upload(incoming)

    def _send_directly(
        self, rows: torch.Tensor, exchange: Exchange, shape: tuple[int, int]
    ) -> torch.Tensor:
        from mpi4py import MPI

        incoming = rows.new_empty(shape)
        # MPI knows nothing of streams. Earlier work may also still use the recycled `incoming`.
        self._device.wait_for(self._device.mark())
        sent, received = (MPI.buffer.fromaddress(t.data_ptr(), t.nbytes) for t in (rows, incoming))
        self._world.comm.Alltoallv(
            [sent, exchange.send_counts * shape[1], MPI.FLOAT],
            [received, exchange.receive_counts * shape[1], MPI.FLOAT],
        )
        return incoming


def check_cuda_aware() -> None:
    """An MPI that is not would crash on the first device pointer. Not every MPI can be asked."""
    from mpi4py import MPI

    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    if query is not None and not query():
        raise InputError(
            f"--cuda-aware-mpi was given, but {MPI.get_vendor()[0]} reports no CUDA support. "
            "Leave the flag out, or load a CUDA-aware MPI and install again."
        )
