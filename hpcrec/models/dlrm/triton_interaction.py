"""The dot interaction in Triton, one launch each way."""

from functools import cache
from operator import call
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from hpcrec.jit import triton_launch
from hpcrec.jit.triton_launch import INTERPRETED_CELLS, blocks, power_of_two, with_adjacent_columns
from hpcrec.models.layers import triton_programs as programs
from hpcrec.models.layers.fusion import Run, aligned_matrix

_LEAST_SIDE = 16  # Of a matrix that Triton multiplies.
_CELLS = 4096  # Of a GPU's block.


class TritonInteraction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: torch.Tensor, embedded: torch.Tensor) -> torch.Tensor:
        dense, embedded = with_adjacent_columns(dense), embedded.contiguous()
        ctx.save_for_backward(dense, embedded)
        return interact(call, dense, embedded)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return interact_backward(call, with_adjacent_columns(upstream), *ctx.saved_tensors)


def interact(run: Run, dense: torch.Tensor, embedded: torch.Tensor) -> torch.Tensor:
    batch, features, dim = embedded.shape
    out = aligned_matrix(dense, batch, dim + features * (features + 1) // 2)
    _launch(run, programs.interact, (out,), dense, embedded)
    return out


def interact_backward(
    run: Run, upstream: torch.Tensor, dense: torch.Tensor, embedded: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    gradients = dense.new_empty(dense.shape), torch.empty_like(embedded)
    _launch(run, programs.interact_backward, (*gradients, upstream), dense, embedded)
    return gradients


def _launch(
    run: Run,
    kernel: Any,
    first: tuple[torch.Tensor, ...],
    dense: torch.Tensor,
    embedded: torch.Tensor,
) -> None:
    """The last of the `first` arguments has the shape of the outputs."""
    batch, features, dim = embedded.shape
    # tf32 holds every 16-bit number exactly, so it serves those too.
    exact = dense.dtype == torch.float32 and torch.get_float32_matmul_precision() == "highest"
    shape = _blocks(features + 1, dim, exact, dense.is_cpu)
    arguments = *first, dense, embedded, batch, dense.stride(0), first[-1].stride(0)
    run(triton_launch.launch, kernel, blocks(batch, shape["BLOCK_SAMPLES"]), *arguments, **shape)


@cache
def _blocks(vectors: int, dim: int, exact: bool, interpreted: bool) -> dict[str, Any]:
    side = max(power_of_two(vectors), _LEAST_SIDE)
    # Without tensor cores a thread holds whole rows of both factors, so those must be short.
    depth = _LEAST_SIDE if exact and not interpreted else _CELLS // side
    depth = min(max(power_of_two(dim), _LEAST_SIDE), depth)
    return {
        "VECTORS": vectors,
        "DIM": dim,
        "PRECISION": "ieee" if exact else "tf32",
        "BLOCK_SAMPLES": INTERPRETED_CELLS // (side * max(side, depth)) if interpreted else 1,
        "BLOCK_VECTORS": side,
        "BLOCK_DIM": depth,
    }
