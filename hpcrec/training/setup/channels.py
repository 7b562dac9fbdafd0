"""Chooses what carries a run's rows, and what sums its dense gradients."""

import logging

import torch

from hpcrec.comm.allreduce import Allreduce
from hpcrec.comm.group import Group, open_group
from hpcrec.comm.horovod import Horovod, load_horovod, start_horovod
from hpcrec.comm.shared_memory import SharedMemory, open_shared_memory
from hpcrec.comm.transport import RowTransport, check_cuda_aware
from hpcrec.comm.world import World
from hpcrec.errors import InputError
from hpcrec.options import flag
from hpcrec.runtime.device import Device
from hpcrec.training.config import DeviceConfig
from hpcrec.training.setup import machine

logger = logging.getLogger(__name__)

SHARED_GPU = "NCCL cannot connect ranks that share a GPU"


def open_channels(
    config: DeviceConfig, world: World, device: Device
) -> tuple[Allreduce, RowTransport]:
    """Collective. Takes the fastest that pass their checks, unless the settings name others."""
    if config.cuda_aware_mpi and device.target.type == "cuda":
        check_cuda_aware()
    between_gpus = not device.is_host and world.size > 1
    rows = config.row_transport or ("nccl" if between_gpus and not config.cuda_aware_mpi else "mpi")
    # The group's check also decides whether Horovod may use NCCL.
    wants_group = between_gpus and not rows == config.dense_backend == "mpi"
    group = _group(config, world, device) if wants_group or _naming(config, "nccl") else None
    for_gpus = None if device.is_host else group
    horovod = _horovod(config, world, device, for_gpus is not None)

    backends = {"nccl": group, "horovod": horovod, "mpi": None, None: horovod or for_gpus}
    for_dense = backends[config.dense_backend]
    for_rows = backends[rows] or _shared_memory(config, world, device)
    if config.dense_backend is None and horovod and not horovod.takes_device_tensors:
        for_dense = for_gpus or horovod
    direct = config.cuda_aware_mpi
    if isinstance(for_rows, Horovod):
        direct = for_rows.takes_device_tensors
        if between_gpus and not direct:
            logger.info("Horovod has no working NCCL here, so rows go through host memory.")
    return (
        Allreduce(for_dense, world, device, not config.no_overlap, not config.nondeterministic),
        RowTransport(for_rows, world, device, direct),
    )


def try_group(world: World, target: torch.device) -> Group | str:
    """Collective. The group, or what is wrong with it."""
    return SHARED_GPU if machine.ranks_share_a_gpu(target, world) else open_group(world, target)


def _group(config: DeviceConfig, world: World, device: Device) -> Group | None:
    group = try_group(world, device.target)
    if not isinstance(group, str):
        return group
    if flags := _naming(config, "nccl"):
        raise InputError(f"{group}. Use {flags}.")
    what = "Dense gradients" if config.cuda_aware_mpi else "Rows and dense gradients"
    logger.info(f"{group}. {what} go through host memory instead.")
    return None


def _shared_memory(config: DeviceConfig, world: World, device: Device) -> SharedMemory | None:
    if config.row_transport is not None or config.cuda_aware_mpi or not device.is_host:
        return None
    shared = open_shared_memory(world)
    if not isinstance(shared, str):
        return shared
    logger.info(f"{shared}. Rows go over mpi4py instead.")
    return None


def _horovod(
    config: DeviceConfig, world: World, device: Device, nccl_works: bool
) -> Horovod | None:
    flags = _naming(config, "horovod")
    if config.dense_backend is not None and not flags:
        return None
    instead = f"Dense gradients go over {'NCCL' if nccl_works else 'mpi4py'} instead"
    horovod = load_horovod(world, nccl_works)
    if isinstance(horovod, str):
        if flags:
            raise InputError(f"{horovod}. Build it with `make install`, or use {flags}.")
        logger.info(f"{horovod}. {instead}; `make install` builds Horovod.")
        return None
    if not horovod.takes_device_tensors and not device.is_host:
        # Its thread gets a CUDA context only from a sum on the GPU. Without one, it can crash
        # a CUDA-aware MPI by moving the rows along while it polls.
        risky = config.cuda_aware_mpi and config.row_transport in (None, "mpi") and world.size > 1
        if not flags and (nccl_works or risky):
            logger.info(f"Horovod has no working NCCL here. {instead}.")
            return None
        if risky:
            logger.info(
                f"Horovod without NCCL can crash a CUDA-aware MPI. If it does, use {flags}."
            )
    problem = start_horovod(horovod, world, device.target, config.row_transport == "horovod")
    if problem is None:
        return horovod
    if flags:
        raise InputError(f"{problem}. Use {flags}.")
    logger.info(f"{problem}. {instead}.")
    return None


def _naming(config: DeviceConfig, channel: str) -> str:
    """The flags that ask for a channel by name, each with the value that always works."""
    names = ("dense_backend", "row_transport")
    return " ".join(f"{flag(name)} mpi" for name in names if getattr(config, name) == channel)
