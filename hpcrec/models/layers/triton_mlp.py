"""A whole MLP as one node of autograd, for training on a GPU with few launches.

cuBLAS does the products, and adds the bias and the ReLU to them. One launch before copies all
weights to aligned rows of the products' type, and one launch after adds up all gradients.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch.autograd.function import once_differentiable

from hpcrec.jit import triton_launch
from hpcrec.jit.triton_launch import INTERPRETED_CELLS, blocks, power_of_two
from hpcrec.models.layers import triton_programs as programs
from hpcrec.models.layers.fusion import aligned_matrix, aligned_width
from hpcrec.runtime.torch_private import addmm_relu, is_plain_backward

_ALIGNMENT = 128  # Numbers. cuBLAS picks its kernels by the alignment of up to 256 bytes.
_CELLS, _PARTS = 2048, 128  # Of a GPU's block, and of the batch in a bias's sum.
_INTERPRETED_PARTS = 2


class _Layer(NamedTuple):
    weight: torch.Tensor
    transposed: torch.Tensor
    bias: torch.Tensor
    weight_gradient: torch.Tensor
    partial_sums: torch.Tensor
    blocks: dict[str, int]


class Workspace:
    """One MLP's buffers. `parameters` are each layer's weight and bias; a head comes last."""

    def __init__(self, parameters: Sequence[torch.Tensor], layers: int, dtype: torch.dtype) -> None:
        self.dtype, like = dtype, parameters[0]
        self.has_head = len(parameters) > 2 * layers
        self._cells = INTERPRETED_CELLS if like.is_cpu else _CELLS
        self.parts = _INTERPRETED_PARTS if like.is_cpu else _PARTS
        places, end = [], 0
        for parameter in parameters[: 2 * layers]:
            cells, columns = parameter.numel(), parameter.shape[-1]
            places.append((end, cells, columns, aligned_width(columns)))
            end += blocks(cells // columns * aligned_width(columns), _ALIGNMENT) * _ALIGNMENT
        widths = [vector.numel() for vector in self._vectors(parameters, layers)]
        offsets = [self.parts * offset for offset in accumulate(widths, initial=0)]
        self._places, self._spans = tuple(places), tuple(zip(offsets, widths, strict=False))
        self._staged, self._products = like.new_zeros(2, end, dtype=dtype)
        self._partial_sums = like.new_empty(offsets[-1])
        self.layers = [self._layer(number) for number in range(layers)]
        self._columns = self._cells // self.parts
        largest = max(cells for _, cells, _, _ in places)
        self._programs = max(blocks(largest, self._cells), blocks(max(widths), self._columns))

    def stage(self, parameters: tuple[torch.Tensor, ...]) -> None:
        triton_launch.launch(
            programs.stage_weights,
            self._programs,
            *(self._staged, parameters[: len(self._places)]),
            PLACES=self._places,
            BLOCK=self._cells,
        )

    def add_to(self, gradients: tuple[torch.Tensor, ...]) -> None:
        """Takes one for each parameter."""
        layers = len(self.layers)
        triton_launch.launch(
            programs.add_gradients,
            self._programs,
            *(self._products, self._partial_sums),
            *(gradients[: 2 * layers : 2], self._vectors(gradients, layers)),
            PLACES=self._places[::2],
            SPANS=self._spans,
            PARTS=self.parts,
            BLOCK=self._cells,
            BLOCK_COLUMNS=self._columns,
        )

    @staticmethod
    def _vectors(tensors: Sequence[torch.Tensor], layers: int) -> tuple[torch.Tensor, ...]:
        return *tensors[1 : 2 * layers : 2], *tensors[2 * layers :]

    def _layer(self, number: int) -> _Layer:
        (start, _, inputs, stride), (bias, width, _, _) = self._places[2 * number : 2 * number + 2]
        weight, gradient = (
            flat[start : start + width * stride].view(width, stride)[:, :inputs]
            for flat in (self._staged, self._products)
        )
        columns = min(power_of_two(width), 128)
        shape = {"WIDTH": width, "BLOCK_ROWS": self._cells // columns, "BLOCK_COLUMNS": columns}
        sums = self._partial_sums[self._spans[number][0] :]
        return _Layer(weight, weight.T, self._staged[bias : bias + width], gradient, sums, shape)


class TritonMlp(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: torch.Tensor, space: Workspace, *parameters: torch.Tensor
    ) -> torch.Tensor:
        space.stage(parameters)
        values = [inputs.to(space.dtype)]
        for layer in space.layers:
            values.append(addmm_relu(layer.bias, values[-1], layer.transposed))
        ctx.space, ctx.parameters = space, parameters
        ctx.save_for_backward(*values)
        if not space.has_head:
            return values[-1]
        batch, shape = inputs.shape[0], space.layers[-1].blocks
        logits = parameters[-1].new_empty(batch, 1)
        arguments = logits, values[-1], *parameters[-2:], batch
        triton_launch.launch(programs.head, blocks(batch, shape["BLOCK_ROWS"]), *arguments, **shape)
        return logits

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        space, parameters, values = ctx.space, ctx.parameters, ctx.saved_tensors
        head_weight = parameters[-2] if space.has_head else None
        batch, upstream = upstream.shape[0], upstream.contiguous()
        masked, for_inputs = torch.empty_like(values[-1]), None
        for number in reversed(range(len(space.layers))):
            layer, inputs = space.layers[number], values[number]
            triton_launch.launch(
                programs.relu_backward,
                space.parts * blocks(layer.blocks["WIDTH"], layer.blocks["BLOCK_COLUMNS"]),
                *(masked, upstream, values[number + 1], layer.partial_sums, head_weight, batch),
                PARTS=space.parts,
                **layer.blocks,
            )
            torch.mm(masked.t(), inputs, out=layer.weight_gradient)
            if number:
                masked = upstream = torch.mm(masked, layer.weight)
                head_weight = None
            elif ctx.needs_input_grad[0]:
                for_inputs = aligned_matrix(masked, *inputs.shape)
                torch.mm(masked, layer.weight, out=for_inputs)
        gradients = tuple([parameter.grad for parameter in parameters])
        if _may_add_in_place(gradients) and all(ctx.needs_input_grad[2:]):
            space.add_to(gradients)
            return for_inputs, None, *[None] * len(parameters)
        gradients = tuple(map(torch.zeros_like, parameters))
        space.add_to(gradients)
        return for_inputs, None, *gradients


def _may_add_in_place(gradients: tuple[torch.Tensor | None, ...]) -> bool:
    return is_plain_backward() and all(
        gradient is not None and gradient.is_contiguous() for gradient in gradients
    )
