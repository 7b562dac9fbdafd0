"""Whether torch can use this process's GPU and, if it cannot, why not and what to do."""

import ctypes
import os
import re
from contextlib import suppress
from pathlib import Path

import torch

# Also there in a container that lacks the driver's libraries. Unlike nvidia-smi, it needs no fork.
_DRIVER_FILE = Path("/proc/driver/nvidia/version")
_OLDEST_DRIVER = {12: 525, 13: 580}  # By CUDA's major version, as in envs/choose_stack.sh.


def gpu_is_usable() -> bool:
    return torch.cuda.is_available() and _has_kernels_for(_capability())


def gpu_was_given() -> bool:
    """By the scheduler or the user or, outside a job, by being in the machine."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return "SLURM_JOB_ID" not in os.environ and driver_version() is not None
    return re.match(r"\s*(\d|GPU-|MIG-)", visible) is not None


def driver_version() -> str | None:
    with suppress(OSError):
        if found := re.search(r"\b\d{3,}(\.\d+)+", _DRIVER_FILE.read_text()):
            return found[0]
    return None


def why_no_gpu() -> str:
    """Sentences that name the driver's version, the cause and the fix."""
    driver, build = driver_version(), f"torch {torch.__version__}"
    if driver is None:
        fix = "" if torch.version.cuda else f", and run `{_make('cuda')}`: {build} is for CPUs"
        return f"Its node shows no NVIDIA driver. Ask the scheduler for a GPU for each rank{fix}."
    lead, major = f"The NVIDIA driver is {driver}", int(driver.partition(".")[0])
    newest = max((cuda for cuda, oldest in _OLDEST_DRIVER.items() if major >= oldest), default=None)
    fix = f"Run `{_make(f'cuda{newest}')}`." if newest else "Ask your admins for a newer driver."
    if not torch.version.cuda:
        return f"{lead}, but {build} is built for CPUs. {fix}"
    build += f" is built for CUDA {torch.version.cuda}"
    if torch.cuda.is_available():
        return f"{lead}, but {build}, {_no_kernels(major)}"
    if major < (oldest := _OLDEST_DRIVER.get(int(torch.version.cuda.partition(".")[0]), 0)):
        return f"{lead}, but {build}, which needs {oldest} or newer. {fix}"
    if not gpu_was_given():
        return f"{lead}, but the rank was given no GPU. Ask the scheduler for one for each rank."
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return f"{lead}, but its libcuda.so.1 is not found. Give a container --nv, or --gpus all."
    try:
        torch.cuda.init()
    except RuntimeError as error:
        lead += f", and torch says: {str(error).strip().splitlines()[0].rstrip('.')}"
    return (
        f"{lead}. Check that `nvidia-smi -L` lists the GPUs in CUDA_VISIBLE_DEVICES, and that "
        "LD_LIBRARY_PATH has no `stubs` folder."
    )


def _capability() -> int:
    major, minor = torch.cuda.get_device_capability()
    return 10 * major + minor


def _has_kernels_for(capability: int) -> bool:
    """Machine code (sm) runs on later GPUs of its generation, and PTX (compute) on all later."""
    builds = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    return not builds or any(
        int(built) <= capability and (kind == "compute" or int(built) // 10 == capability // 10)
        for kind, built in builds
    )


def _no_kernels(driver: int) -> str:
    gpu = torch.cuda.get_device_name()
    if _capability() < 100:  # The builds for CUDA 12.6 end before Blackwell.
        fix = f"Run `{_make('cuda12')}`."
    elif driver >= _OLDEST_DRIVER[13]:
        fix = f"Run `{_make('cuda13')}`."
    else:
        fix = f"Ask your admins for driver {_OLDEST_DRIVER[13]}, then run `{_make('cuda13')}`."
    return f"and has no kernels for the {gpu}. {fix}"


def _make(stack: str) -> str:
    in_image = "APPTAINER_CONTAINER" in os.environ or "SINGULARITY_CONTAINER" in os.environ
    return f"make {'image' if in_image else 'install'} DEVICE={stack}"
