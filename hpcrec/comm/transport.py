"""The alltoall of rows and of their gradients, which live on the device."""

import ctypes
from typing import Literal

import torch

from hpcrec.comm.horovod import Horovod
from hpcrec.comm.world import Exchange, World
from hpcrec.device import Device
from hpcrec.errors import InputError


class RowTransport:
    """Over Horovod if given one, else over mpi4py.

    `direct` hands them device memory. Otherwise rows go through the host, which any MPI can do.
    """

    def __init__(self, horovod: Horovod | None, world: World, device: Device, direct: bool) -> None:
        self.name = "mpi" if horovod is None else "horovod"
        self._horovod = horovod
        self._world = world
        self._device = device
        self._direct = direct

    def send(
        self, rows: torch.Tensor, exchange: Exchange, kind: Literal["rows", "gradients"]
    ) -> torch.Tensor:
        """Rows are grouped by destination, and arrive grouped by source."""
        world, device = self._world, self._device
        if world.size == 1:
            return rows
        row_bytes = rows.shape[1] * rows.element_size()
        shape = int(exchange.receive_counts.sum()), rows.shape[1]
        world.count(kind, exchange, row_bytes)
        with world.meter.phase("exchange"):
            in_one_piece = world.fits_one_message(exchange, row_bytes)
            if self._direct and in_one_piece:
                return self._send_directly(rows, exchange, shape)
            outgoing = device.collect(device.download(rows))
            if self._horovod is not None and in_one_piece:
                return device.upload(_over_horovod(self._horovod, outgoing, exchange))
            incoming = device.stage(*shape)
            world.start_alltoall(outgoing.numpy(), exchange, into=incoming.numpy()).wait()
            return device.upload(incoming)

    def _send_directly(
        self, rows: torch.Tensor, exchange: Exchange, shape: tuple[int, int]
    ) -> torch.Tensor:
        if self._horovod is not None:
            return _over_horovod(self._horovod, rows, exchange)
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


def _over_horovod(horovod: Horovod, rows: torch.Tensor, exchange: Exchange) -> torch.Tensor:
    handle = horovod.api.alltoall_async(rows, exchange.send_counts.tolist(), name="rows")
    arrived: torch.Tensor = horovod.api.synchronize(handle)[0]
    return arrived


def check_cuda_aware() -> None:
    """An MPI that is not would crash on the first device pointer. Not every MPI can be asked."""
    from mpi4py import MPI

    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    if query is not None and not query():
        raise InputError(
            f"--cuda-aware-mpi was given, but {MPI.get_vendor()[0]} reports no CUDA support. "
            "Leave the flag out, or load a CUDA-aware MPI and install again."
        )
