"""Whether a run's dense layers use Triton. They may if its rows do, and if a trial agrees."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

import torch

from hpcrec.comm.world import World
from hpcrec.embedding.config import Kernels, RowLayout
from hpcrec.embedding.kernels.choice import choose_kernels
from hpcrec.embedding.kernels.interface import RowKernels
from hpcrec.errors import InputError
from hpcrec.jit.triton_trial import Comparison, triton_problem
from hpcrec.models.config import DlrmConfig
from hpcrec.models.dlrm.model import Dlrm
from hpcrec.models.layers.fusion import using_triton
from hpcrec.models.layers.triton_trial import compare_layers, compare_tape
from hpcrec.training.optim.precision import Precision
from hpcrec.training.task import Task

logger = logging.getLogger(__name__)

_Trial = Callable[[torch.nn.Module, int], Iterator[Comparison]]
_CRITEO_FEATURES = 13, 26


def fused_layers(
    task: Task, rows: RowKernels, wanted: Kernels, precision: Precision, world: World
) -> AbstractContextManager[None]:
    """Collective. The run belongs inside."""
    if rows.name != "triton":
        return using_triton(False)
    tried = task.model, task.width, precision, world
    if problem := _problem(compare_layers, *tried):
        if wanted == "triton":
            raise InputError(f"{problem}. Or give --kernels torch.")
        logger.info(f"{problem}. This run's dense layers use plain torch instead.")
        return using_triton(False)
    if problem := _problem(compare_tape, *tried):
        logger.info(f"{problem}. This run's steps use autograd instead of a tape.")
    return using_triton(tape=not problem)


def try_kernels(device: torch.device, world: World, notify: Callable[[str], None]) -> str:
    """Collective. Tries what a run of the default model would, and names what it would use."""
    config = DlrmConfig()
    rows = choose_kernels(
        "auto", RowLayout(config.embedding_dim, "sgd"), device, world, notify
    ).name
    dense = "numba" if rows == "numba" else "torch"
    if rows == "triton":
        with torch.random.fork_rng([]):
            model = Dlrm(*_CRITEO_FEATURES, config).to(device)
        tried = model, config.embedding_dim, Precision("fp32", device), world
        if problem := _problem(compare_layers, *tried):
            notify(f"{problem}. Dense layers would use plain torch instead.")
        else:
            dense = "triton"
            if problem := _problem(compare_tape, *tried):
                notify(f"{problem}. Steps would use autograd instead of a tape.")
    return f"{rows} for rows, {dense} for dense layers"


def _problem(
    trial: _Trial, model: torch.nn.Module, dim: int, precision: Precision, world: World
) -> str | None:
    def compare() -> Iterator[Comparison]:
        precision.begin_pass(training=True)
        try:
            with precision.autocast():
                yield from trial(model, dim)
        finally:
            precision.begin_pass(training=False)
        if precision.name != "fp32":  # Evaluation's.
            with torch.no_grad():
                yield from trial(model, dim)

    return world.first_problem(triton_problem(compare))
