"""Which row kernels a run gets."""

import importlib.util
from collections.abc import Callable

import torch

from hpcrec.comm.world import World
from hpcrec.embedding.config import FBGEMM_WIDTH_STEP, Kernels, RowLayout
from hpcrec.embedding.kernels import RowKernels
from hpcrec.embedding.numba_kernels import NumbaKernels
from hpcrec.embedding.torch_kernels import TorchKernels
from hpcrec.errors import InputError


def choose_kernels(
    wanted: Kernels,
    layout: RowLayout,
    device: torch.device,
    world: World,
    say: Callable[[str], None],
) -> RowKernels:
    """Collective."""
    if wanted == "torch":
        return TorchKernels()
    if wanted != "fbgemm" and device.type == "cpu":
        return NumbaKernels()
    if wanted == "numba":
        raise InputError("--kernels numba runs only on CPUs. Leave it out, or give --device cpu.")
    if layout.is_adam:
        say("FBGEMM's Adam is not PyTorch's. This run uses plain torch kernels instead.")
        return TorchKernels()
    fbgemm = _try_fbgemm(layout, device)
    problem = world.first_problem(fbgemm if isinstance(fbgemm, str) else None)
    if problem is None and not isinstance(fbgemm, str):
        return fbgemm
    if wanted == "fbgemm":
        raise InputError(f"{problem}. Or give --kernels torch.")
    say(f"{problem}. This run uses plain torch kernels instead.")
    return TorchKernels()


def _try_fbgemm(layout: RowLayout, device: torch.device) -> RowKernels | str:
    """Takes one step, since a build for another device imports well and fails only then."""
    fix = f"`make install DEVICE={device.type}` installs the right build"
    if layout.width % FBGEMM_WIDTH_STEP:
        return f"FBGEMM needs an --embedding-dim that is a multiple of {FBGEMM_WIDTH_STEP}"
    if importlib.util.find_spec("fbgemm_gpu") is None:
        return f"FBGEMM is not installed; {fix}"
    try:
        from hpcrec.embedding.fbgemm_kernels import FbgemmKernels

        kernels, slot = FbgemmKernels(), torch.zeros(1, dtype=torch.int64, device=device)
        table = kernels.table(1, layout, device)
        table.update(slot, None, table.lookup(slot, None), rate=0)
    except Exception as error:  # A build for another torch fails in many ways.
        cause = str(error).partition("\n")[0]
        return f"FBGEMM is installed but cannot be used ({cause}); {fix}"
    return kernels
