"""Fits a rank to the CPUs, memory and GPU that it was given."""

import ctypes
import logging
import os
import platform
import resource
import socket
import sys

import pyarrow as pa
import torch

from hpcrec.comm.job import any_thread_may_call_mpi
from hpcrec.comm.launcher import gpus_may_be_shared
from hpcrec.comm.world import World
from hpcrec.errors import InputError
from hpcrec.runtime.gpu_support import gpu_is_usable, gpu_was_given, why_no_gpu
from hpcrec.training.config import DeviceConfig

logger = logging.getLogger(__name__)


def choose_device(wanted: str, world: World) -> torch.device:
    """Collective. The wrapper leaves each rank one visible GPU."""
    has_gpu = wanted != "cpu" and gpu_is_usable()
    gpus = world.allgather(has_gpu)
    required = wanted == "cuda" or any(gpus)
    missed = not has_gpu and (required or (wanted == "auto" and gpu_was_given()))
    own = f"rank {world.rank} has no usable GPU. {why_no_gpu()}" if missed else None
    if problem := world.first_problem(own):
        if required:
            raise InputError(f"{problem} Or give --device cpu.")
        logger.warning(
            f"THE GPUS STAY IDLE, and this job runs on CPUs: {problem} If CPUs are what you want, "
            "give --device cpu."
        )
    device = torch.device("cuda", 0) if has_gpu else torch.device("cpu")
    if ranks_share_a_gpu(device, world) and not gpus_may_be_shared():
        raise InputError(
            "several ranks have the same GPU. Launch through rank_to_device.sh with at most one "
            "rank for each GPU, or set HPCREC_SHARE_GPUS=1."
        )
    return device


def ranks_share_a_gpu(device: torch.device, world: World) -> bool:
    """Collective."""
    return device.type == "cuda" and len(set(world.allgather(gpu_identity()))) < world.size


def gpu_identity() -> str:
    # MIG slices of one GPU may report its UUID, so their names tell them apart.
    name = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0]
    return name if name.startswith("MIG-") else str(torch.cuda.get_device_properties(0).uuid)


def size_thread_pool(world: World) -> int:
    """Collective. Gives torch the rank's CPUs, unless the user chose."""
    torch.set_num_threads(_torch_threads(_own_cpus(world)))
    return torch.get_num_threads()


def host_threads(config: DeviceConfig, world: World) -> int:
    """Collective. The CPUs for the training thread and for all that work ahead of it."""
    cpus = _own_cpus(world)
    if config.device == "cpu" or (config.device == "auto" and not gpu_is_usable()):
        cpus -= _torch_threads(cpus) - 1  # The model's own threads keep theirs busy.
    if world.size > 1 and not any_thread_may_call_mpi():
        if (config.host_threads or 1) > 1:
            raise InputError(
                "--host-threads needs an MPI with MPI_THREAD_MULTIPLE, which this one lacks. "
                "Leave the flag out, or load another MPI."
            )
        return 1
    # The least of all ranks, since either all have a routing thread or none has.
    return 1 if config.no_overlap else config.host_threads or max(1, min(world.allgather(cpus)))


def _own_cpus(world: World) -> int:
    """Collective. Shares each CPU among the ranks that may run on it."""
    can_ask = hasattr(os, "sched_getaffinity")
    cpus = os.sched_getaffinity(0) if can_ask else set(range(os.cpu_count() or 1))
    host = socket.gethostname()
    sharers = sum(
        name == host and bool(cpus & used) for name, used in world.allgather((host, cpus))
    )
    return max(1, len(cpus) // sharers)


def _torch_threads(cpus: int) -> int:
    """torch's own choice counts physical cores, which may be fewer."""
    chosen = torch.get_num_threads()
    return chosen if os.environ.get("OMP_NUM_THREADS") else min(cpus, chosen)


def keep_freed_memory() -> None:
    """glibc would hand each step's buffers back to the kernel, and fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_max = -1, -4
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(m_trim_threshold, 2**31 - 1)
        mallopt(m_mmap_max, 0)


def use_huge_pages() -> None:
    """For torch's large tensors, whose rows are read at random. It asks at its first allocation."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def return_freed_memory() -> None:
    """Sizes vary from step to step, so the heap collects holes that would all stay resident."""
    pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def peak_memory_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
