"""Which row kernels a run gets."""

import importlib.util
from collections.abc import Callable

import torch

from hpcrec.comm.world import World
from hpcrec.embedding.config import FBGEMM_WIDTH_STEP, Kernels, RowLayout
from hpcrec.embedding.kernels.interface import RowKernels
from hpcrec.embedding.kernels.numba_kernels import NumbaKernels
from hpcrec.embedding.kernels.torch_kernels import TorchKernels
from hpcrec.embedding.kernels.trial import compare_row_kernels
from hpcrec.errors import InputError
from hpcrec.jit.triton_trial import triton_problem

_OTHER_ADAM = "FBGEMM's Adam is not PyTorch's"


def choose_kernels(
    wanted: Kernels,
    layout: RowLayout,
    device: torch.device,
    world: World,
    notify: Callable[[str], None],
) -> RowKernels:
    """Collective. On a GPU, `auto` is the first of Triton, FBGEMM and torch that works."""
    if wanted == "torch":
        return TorchKernels()
    if wanted in ("auto", "numba") and device.type == "cpu":
        return NumbaKernels()
    if wanted == "numba":
        raise InputError("--kernels numba runs only on CPUs. Leave it out, or give --device cpu.")
    if wanted == "fbgemm" and layout.is_adam:
        notify(f"{_OTHER_ADAM}. This run uses plain torch kernels instead.")
        return TorchKernels()
    problems = []
    kernels: RowKernels = TorchKernels()
    for name, attempt in (("triton", _try_triton), ("fbgemm", _try_fbgemm)):
        if wanted not in ("auto", name):
            continue
        tried = attempt(layout, device)
        problem = world.first_problem(tried if isinstance(tried, str) else None)
        if problem is None and not isinstance(tried, str):
            kernels = tried
            break
        if wanted == name:
            raise InputError(f"{problem}. Or give --kernels torch.")
        problems.append(f"{problem}. ")
    if problems:
        slower = "plain torch" if kernels.name == "torch" else "FBGEMM's"
        notify(f"{''.join(problems)}This run uses {slower} kernels instead.")
    if kernels.name == "triton" and device.type == "cpu":
        notify(
            "On a CPU, Triton's kernels run in its interpreter. That is slow, and meant for tests."
        )
    return kernels


def _try_triton(layout: RowLayout, device: torch.device) -> RowKernels | str:
    if problem := triton_problem(lambda: compare_row_kernels(layout, device)):
        return problem
    from hpcrec.embedding.kernels.triton_kernels import TritonKernels

    return TritonKernels()


def _try_fbgemm(layout: RowLayout, device: torch.device) -> RowKernels | str:
    """Takes one step, since a build for another device imports well and fails only then."""
    fix = f"`make install DEVICE={device.type}` installs the right build"
    if layout.is_adam:
        return _OTHER_ADAM
    if layout.width % FBGEMM_WIDTH_STEP:
        return (
            f"FBGEMM needs an --embedding-dim that makes the rows' width a multiple of "
            f"{FBGEMM_WIDTH_STEP}, and it is {layout.width}"
        )
    if importlib.util.find_spec("fbgemm_gpu") is None:
        return f"FBGEMM is not installed; {fix}"
    try:
        from hpcrec.embedding.kernels.fbgemm_kernels import FbgemmKernels

        kernels, slot = FbgemmKernels(), torch.zeros(1, dtype=torch.int64, device=device)
        table = kernels.table(1, layout, device)
        table.update(slot, None, table.lookup(slot, None), rate=0)
    except Exception as error:  # A build for another torch fails in many ways.
        cause = str(error).partition("\n")[0]
        return f"FBGEMM is installed but cannot be used ({cause}); {fix}"
    return kernels
