"""Chooses what carries a run's rows, and what sums its dense gradients."""

from hpcrec.comm.allreduce import Allreduce
from hpcrec.comm.horovod import Horovod, start_horovod
from hpcrec.comm.transport import RowTransport, check_cuda_aware
from hpcrec.comm.world import World
from hpcrec.device import Device
from hpcrec.errors import InputError
from hpcrec.training import machine
from hpcrec.training.config import DeviceConfig
from hpcrec.training.course import Say


def open_channels(
    config: DeviceConfig, world: World, device: Device, say: Say
) -> tuple[Allreduce, RowTransport]:
    """Collective."""
    if config.cuda_aware_mpi and device.target.type == "cuda":
        check_cuda_aware()
    horovod = _horovod_if_wanted(config, world, device, say)
    for_dense = horovod if config.dense_backend != "mpi" else None
    for_rows = horovod if config.row_transport == "horovod" else None
    direct = for_rows.takes_device_tensors if for_rows else config.cuda_aware_mpi
    if for_rows and not direct and not device.is_host:
        say("Horovod has no NCCL here, or ranks share a GPU, so rows go through host memory.")
    # A CUDA-aware MPI can deadlock against NCCL in flight.
    overlap = not config.no_overlap and not (direct and for_rows is None)
    return (
        Allreduce(for_dense, world, device, overlap),
        RowTransport(for_rows, world, device, direct),
    )


def _horovod_if_wanted(
    config: DeviceConfig, world: World, device: Device, say: Say
) -> Horovod | None:
    if config.dense_backend == config.row_transport == "mpi":
        return None
    shared = machine.ranks_share_a_gpu(device.target, world)
    horovod = start_horovod(world, device.is_host, config.row_transport == "horovod", shared)
    if not isinstance(horovod, str):
        return horovod
    for flag in ("dense_backend", "row_transport"):
        if getattr(config, flag) == "horovod":
            other = f"--{flag.replace('_', '-')} mpi"
            raise InputError(f"{horovod}. Build it with `make install`, or use {other}.")
    say(f"{horovod}. Dense gradients go over mpi4py instead; `make install` builds Horovod.")
    return None
