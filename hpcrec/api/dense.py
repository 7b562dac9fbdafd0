"""Sums over the ranks, for the part of a model that each of them has a copy of."""

import weakref
import zlib

import torch

from hpcrec.api.job import current_job
from hpcrec.api.module import cached_modules
from hpcrec.comm.allreduce import Allreduce
from hpcrec.comm.world import World
from hpcrec.errors import InputError
from hpcrec.runtime.device import Device

_STARTED_EQUAL: "weakref.WeakSet[torch.nn.Module]" = weakref.WeakSet()


def sum_gradients(model: torch.nn.Module) -> None:
    """Sums the gradients of all parameters and cached rows in `model` over the ranks.

    Call it once for each step, after the last `backward()` and before clipping. Each rank's loss
    should be its samples' sum divided by the samples of all ranks. On one rank it does nothing.
    """
    job, modules = current_job(), cached_modules(model).values()
    if job.world.size == 1:
        return
    for module in modules:
        module._gradients.sum_over_ranks()
    rows = {id(module.rows) for module in modules}
    dense = [p for p in model.parameters() if p.requires_grad and id(p) not in rows]
    sizes = [parameter.numel() for parameter in dense]
    job.begin(f"sum_gradients of {sum(sizes):,} dense weights")
    if not dense:
        return
    if model not in _STARTED_EQUAL:
        _check_equal(dense, job.world)
        _STARTED_EQUAL.add(model)
    wide = any(parameter.dtype == torch.float64 for parameter in dense)
    flat = dense[0].new_zeros(
        sum(sizes) + len(dense), dtype=torch.float64 if wide else torch.float32
    )
    *parts, present = flat.split([*sizes, len(dense)])
    present.copy_(torch.tensor([parameter.grad is not None for parameter in dense]))
    for parameter, part in zip(dense, parts, strict=True):
        if parameter.grad is not None:
            part.view_as(parameter).copy_(parameter.grad.to_dense())
    _sum_in_place(flat, job.world)
    for parameter, part, count in zip(dense, parts, present.tolist(), strict=True):
        if count:
            parameter.grad = torch.empty_like(parameter).copy_(part.view_as(parameter))


def sum_over_ranks(values: torch.Tensor) -> torch.Tensor:
    """The sum of every rank's tensor, without a gradient: for losses, counts and metrics."""
    if not isinstance(values, torch.Tensor):
        raise InputError(f"sum_over_ranks takes a tensor, not a {type(values).__name__}.")
    job = current_job()
    job.begin(f"sum_over_ranks of {values.dtype}{list(values.shape)}")
    exact = torch.float64 if values.is_floating_point() else torch.int64
    flat = values.detach().to("cpu", exact, copy=True).reshape(-1)
    _sum_in_place(flat, job.world)
    return flat.view(values.shape).to(
        values.device, values.dtype if flat.is_floating_point() else exact
    )


def _sum_in_place(flat: torch.Tensor, world: World) -> None:
    device = Device(flat.device, world.meter, overlap=False)
    Allreduce(None, world, device, overlap=False).start(flat)()


def _check_equal(dense: list[torch.nn.Parameter], world: World) -> None:
    checksums = [zlib.crc32(p.detach().float().cpu().contiguous().numpy().data) for p in dense]
    if any(other != checksums for other in world.allgather(checksums)):
        raise InputError(
            "the ranks have different dense weights. Call torch.manual_seed with the same number "
            "on every rank before making the model."
        )
