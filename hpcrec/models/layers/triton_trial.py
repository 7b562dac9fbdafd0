"""Puts a model's Triton kernels through a small batch beside torch's operations."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import cast

import torch
from torch import nn

from hpcrec.jit.triton_trial import Comparison
from hpcrec.models.dlrm.interaction import DotInteraction
from hpcrec.models.dlrm.model import Dlrm
from hpcrec.models.dlrm.taped_step import TapedStep, can_be_taped
from hpcrec.models.layers.fusion import product_dtype, using_triton
from hpcrec.models.layers.loss import click_loss
from hpcrec.models.layers.mlp import Mlp

_BATCH, _TAPED_BATCH = 250, 24
# For results and for gradients. Rounding flips a few ReLUs, and each moves gradients by far more.
_FULL_PRECISION, _LOW_PRECISION = (1e-4, 0.05), (0.05, 0.2)


def compare_layers(model: nn.Module, dim: int) -> Iterator[Comparison]:
    """Under the caller's autocast. Changes no weight, `.grad` or random state."""
    device = next(model.parameters()).device
    draw = partial(_draw, torch.Generator().manual_seed(0), device)
    dtype = product_dtype(device)
    full = dtype == torch.float32 and torch.get_float32_matmul_precision() == "highest"
    compare = partial(_compare, draw, *(_FULL_PRECISION if full else _LOW_PRECISION))
    for module in model.modules():
        if isinstance(module, Mlp) and module.fused_inputs:
            trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
            yield from compare("an MLP", module, [draw(_BATCH, module.fused_inputs) - 0.5], trained)
        elif isinstance(module, DotInteraction) and module.features:
            inputs = [draw(_BATCH, dim).to(dtype), draw(_BATCH, module.features, dim) - 0.5]
            yield from compare("the interaction", module, inputs)
    loss = partial(click_loss, labels=draw(_BATCH).round())
    yield from compare("the loss", loss, [8 * draw(_BATCH) - 4])


def compare_tape(model: nn.Module, dim: int) -> Iterator[Comparison]:
    """Likewise, with the same kernels under autograd, since no ReLU flips between those two."""
    if not (torch.is_grad_enabled() and can_be_taped(model)):
        return
    draw = partial(_draw, torch.Generator().manual_seed(0), next(model.parameters()).device)
    dense, labels = draw(_TAPED_BATCH, model.bottom.fused_inputs), draw(_TAPED_BATCH).round()
    embedded = draw(_TAPED_BATCH, cast(DotInteraction, model.interaction).features, dim) - 0.5
    parameters = [*model.bottom.parameters(), *model.top.parameters()]
    gradients = {parameter: torch.zeros_like(parameter) for parameter in parameters}
    step = TapedStep(model, gradients, dense, labels)
    loss, of_rows = step(embedded.flatten(0, 1), dense.new_ones(()))
    with using_triton():
        plain = click_loss(Dlrm.forward(model, dense, embedded.requires_grad_()), labels)
    expected = plain, *torch.autograd.grad(plain, [embedded, *parameters])
    for pair in zip((loss, of_rows.view_as(embedded), *gradients.values()), expected, strict=True):
        yield Comparison("the taped step", *pair, _FULL_PRECISION[1])


def _draw(generator: torch.Generator, device: torch.device, *shape: int) -> torch.Tensor:
    return torch.rand(shape, generator=generator, device="cpu").to(device)


def _compare(
    draw: Callable[..., torch.Tensor],
    for_results: float,
    for_gradients: float,
    what: str,
    function: Callable[..., torch.Tensor],
    inputs: list[torch.Tensor],
    parameters: Sequence[torch.Tensor] = (),
) -> Iterator[Comparison]:
    leaves = [*(tensor.requires_grad_() for tensor in inputs), *parameters]
    with using_triton():
        ours = function(*inputs)
    with using_triton(False):
        plain = function(*inputs)
    yield Comparison(what, ours, plain, for_results)
    if not torch.is_grad_enabled():
        return
    # With the strides of a real step, for which Triton compiles other code.
    upstream = ours.new_empty_strided(ours.shape, ours.stride()).copy_(draw(*ours.shape))
    gradients = (torch.autograd.grad(out, leaves, upstream.to(out.dtype)) for out in (ours, plain))
    for own, expected in zip(*gradients, strict=True):
        yield Comparison(what, own, expected, for_gradients)
