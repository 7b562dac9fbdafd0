"""A torch module as an ONNX model that takes batches of any size."""

import builtins
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import onnx
import torch
from torch import nn

from hpcrec.errors import InputError
from hpcrec.inference.onnx.graph import BATCH, OPSET

EXAMPLE_ROWS = 5  # torch takes the sizes 0 and 1 for fixed ones.

_SHOWN_CHARACTERS = 400


class _Traced(nn.Module):
    def __init__(self, model: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self._function = model, function

    def forward(self, tensors: list[torch.Tensor]) -> Any:
        plain = builtins.len

        def length(sized: Any) -> Any:
            return sized.shape[0] if isinstance(sized, torch.Tensor) else plain(sized)

        # Python makes an int of what `len` gives, which would fix the size of the batch.
        with mock.patch.object(builtins, "len", length):
            return self._function(*tensors)


def traced(
    model: nn.Module, function: Callable[..., Any], example: Sequence[torch.Tensor]
) -> onnx.ModelProto:
    """`function` calls `model`. The first dimension of each of its arguments is the batch."""
    shapes = [[{0: torch.export.Dim(BATCH)} for _ in example]]
    try:
        with _quiet(), torch.no_grad():
            module = _Traced(model, function).eval()
            program = torch.export.export(module, ([*example],), dynamic_shapes=shapes)
            _name_squeezed_dimensions(program.graph)
            converted = torch.onnx.export(
                program, opset_version=OPSET, optimize=False, verbose=False
            )
    except Exception as error:  # A user's code, and torch's exporter, may raise anything.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n\n")[0][:_SHOWN_CHARACTERS]
        raise InputError(
            f"torch cannot export the model to ONNX ({type(cause).__name__}: {reason}). In eval "
            "mode its forward must use only torch's operations, with no numpy, no .item() and no "
            "`if` on a tensor's values. Change it, or leave --format onnx out."
        ) from error
    assert converted is not None
    return _with_plain_casts(converted.model_proto)


def _with_plain_casts(model: onnx.ModelProto) -> onnx.ModelProto:
    """onnxruntime prints a warning for each CastLike of constants whenever it opens the file."""
    constants = (node for node in model.graph.node if node.op_type == "Constant")
    types = {node.output[0]: node.attribute[0].t.data_type for node in constants}
    for node in model.graph.node:
        if node.op_type == "CastLike" and (to := types.get(node.input[1])):
            node.op_type = "Cast"
            node.attribute.append(onnx.helper.make_attribute("to", to))
            del node.input[1]
    return model


def _name_squeezed_dimensions(graph: torch.fx.Graph) -> None:
    """ONNX's Squeeze fails on a dimension that torch leaves, and takes a batch of one away."""
    aten = torch.ops.aten
    for node in graph.nodes:
        if node.target in (aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims):
            source: Any = node.args[0]
            named: Any = node.args[1:]
            shape = source.meta["val"].shape
            asked = np.ravel(named) % max(1, len(shape)) if named else range(len(shape))
            ones = [
                i for i, size in enumerate(shape) if i in asked and type(size) is int and size == 1
            ]
            node.target = aten.squeeze.dims if ones else aten.alias.default
            node.args = (source, ones) if ones else (source,)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter reports its own deprecations, and each library that is not installed."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
