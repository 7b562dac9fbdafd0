"""A whole MLP as one operation, for training on a GPU with few launches.

cuBLAS does the products, and adds the bias and the ReLU to them. One launch before copies all
weights to aligned rows of the products' type, and one launch after adds up all gradients.
"""

from collections.abc import Sequence
from itertools import accumulate
from operator import call
from typing import Any, NamedTuple

import torch
from torch.autograd.function import once_differentiable

from hpcrec.jit import triton_launch
from hpcrec.jit.triton_launch import INTERPRETED_CELLS, blocks, power_of_two
from hpcrec.models.layers import triton_programs as programs
from hpcrec.models.layers.fusion import Run, aligned_matrix, aligned_width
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
    """An MLP's buffers and passes. `parameters` are weights and biases in turn, a head's last."""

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

    def forward(
        self, run: Run, parameters: Sequence[torch.Tensor], inputs: torch.Tensor
    ) -> list[torch.Tensor]:
        """Each layer's inputs, and then the outputs."""
        launch, batch, values = triton_launch.launch, inputs.shape[0], [inputs]
        staged = self._staged, tuple(parameters[: len(self._places)])
        shape = {"PLACES": self._places, "BLOCK": self._cells}
        run(launch, programs.stage_weights, self._programs, *staged, **shape)
        if inputs.dtype != self.dtype:
            values = [inputs.new_empty(inputs.shape, dtype=self.dtype)]
            run(values[0].copy_, inputs)
        for layer in self.layers:
            values.append(values[0].new_empty(batch, layer.blocks["WIDTH"]))
            run(addmm_relu, layer.bias, values[-2], layer.transposed, out=values[-1])
        if self.has_head:
            values.append(self._partial_sums.new_empty(batch, 1))
            arguments, last = (values[-1], values[-2], *parameters[-2:], batch), layer.blocks
            run(launch, programs.head, blocks(batch, last["BLOCK_ROWS"]), *arguments, **last)
        return values

    def backward(
        self,
        run: Run,
        parameters: Sequence[torch.Tensor],
        values: Sequence[torch.Tensor],
        upstream: torch.Tensor,
        gradients: Sequence[torch.Tensor],
        for_inputs: bool = True,
    ) -> torch.Tensor:
        """Adds to each parameter's gradient, and returns the inputs' if that is wanted."""
        head_weight = parameters[-2] if self.has_head else None
        batch, masked = upstream.shape[0], torch.empty_like(values[len(self.layers)])
        for number, layer in reversed(list(enumerate(self.layers))):
            inputs = values[number]
            run(
                triton_launch.launch,
                programs.relu_backward,
                self.parts * blocks(layer.blocks["WIDTH"], layer.blocks["BLOCK_COLUMNS"]),
                *(masked, upstream, values[number + 1], layer.partial_sums, head_weight, batch),
                PARTS=self.parts,
                **layer.blocks,
            )
            run(torch.mm, masked.t(), inputs, out=layer.weight_gradient)
            if number or for_inputs:
                shape = inputs.shape
                upstream = masked.new_empty(shape) if number else aligned_matrix(masked, *shape)
                run(torch.mm, masked, layer.weight, out=upstream)
                masked, head_weight = upstream, None
        self._add_to(run, tuple(gradients))
        return upstream

    def _add_to(self, run: Run, gradients: tuple[torch.Tensor, ...]) -> None:
        layers = len(self.layers)
        run(
            triton_launch.launch,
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
        values = space.forward(call, parameters, inputs)
        ctx.space, ctx.parameters = space, parameters
        ctx.save_for_backward(*values[: len(space.layers) + 1])
        return values[-1]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        parameters, (for_inputs, _, *wanted) = ctx.parameters, ctx.needs_input_grad
        gradients = tuple([parameter.grad for parameter in parameters])
        if not (in_place := _may_add_in_place(gradients) and all(wanted)):
            gradients = tuple(map(torch.zeros_like, parameters))
        given = parameters, ctx.saved_tensors, upstream.contiguous(), gradients, for_inputs
        of_inputs = ctx.space.backward(call, *given)
        return (
            of_inputs if for_inputs else None,
            None,
            *(None if in_place else g for g in gradients),
        )


def _may_add_in_place(gradients: tuple[torch.Tensor | None, ...]) -> bool:
    return is_plain_backward() and all(
        gradient is not None and gradient.is_contiguous() for gradient in gradients
    )
