"""The alltoall of rows and of their gradients, which live on the device."""

import ctypes
from typing import Literal

import torch

from hpcrec.comm.group import Group
from hpcrec.comm.horovod import Horovod
from hpcrec.comm.world import Exchange, World
from hpcrec.errors import InputError
from hpcrec.runtime.device import Device
from hpcrec.runtime.recycling import Recycler


class RowTransport:
    """Over the group or Horovod if given one, else over mpi4py.

    The group takes device memory, and `direct` hands it to the other two. Otherwise rows go
    through the host, which any MPI can do.
    """

    def __init__(
        self, channel: Horovod | Group | None, world: World, device: Device, direct: bool
    ) -> None:
        self.name = "mpi" if channel is None else channel.name
        # Else a rank must finish its MPI requests before it sends, or a peer may wait on them.
        self.drives_mpi = not isinstance(channel, Group)
        self._channel = channel
        self._world = world
        self._device = device
        self._direct = direct
        self._recycler = Recycler()

    def send(
        self, rows: torch.Tensor, exchange: Exchange, kind: Literal["rows", "gradients"]
    ) -> torch.Tensor:
        """Rows are grouped by destination, and arrive grouped by source."""
        world, device, channel = self._world, self._device, self._channel
        if world.size == 1:
            return rows
        row_bytes = rows.shape[1] * rows.element_size()
        shape = sum(exchange.receive_counts.tolist()), rows.shape[1]
        world.count(kind, exchange, row_bytes)
        with world.meter.phase("exchange"):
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
