"""The dot interaction in Triton, one launch each way."""

from functools import cache
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from hpcrec.jit import triton_launch
from hpcrec.jit.triton_launch import INTERPRETED_CELLS, blocks, power_of_two, with_adjacent_columns
from hpcrec.models.layers import triton_programs as programs
from hpcrec.models.layers.fusion import aligned_matrix

_LEAST_SIDE = 16  # Of a matrix that Triton multiplies.
_CELLS = 4096  # Of a GPU's block.


class TritonInteraction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: torch.Tensor, embedded: torch.Tensor, pairs: int) -> torch.Tensor:
        dense, embedded = with_adjacent_columns(dense), embedded.contiguous()
        batch, features, dim = embedded.shape
        # tf32 holds every 16-bit number exactly, so it serves those too.
        exact = dense.dtype == torch.float32 and torch.get_float32_matmul_precision() == "highest"
        ctx.shape = shape = _blocks(features + 1, dim, exact, dense.is_cpu)
        ctx.programs = blocks(batch, shape["BLOCK_SAMPLES"])
        ctx.save_for_backward(dense, embedded)
        out = aligned_matrix(dense, batch, dim + pairs)
        arguments = out, dense, embedded, batch, dense.stride(0), out.stride(0)
        triton_launch.launch(programs.interact, ctx.programs, *arguments, **shape)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        dense, embedded = ctx.saved_tensors
        upstream = with_adjacent_columns(upstream)
        gradients = dense.new_empty(dense.shape), torch.empty_like(embedded)
        sizes = dense.shape[0], dense.stride(0), upstream.stride(0)
        arguments = *gradients, upstream, dense, embedded, *sizes
        triton_launch.launch(programs.interact_backward, ctx.programs, *arguments, **ctx.shape)
        return *gradients, None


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
