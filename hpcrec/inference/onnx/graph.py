"""An ONNX graph, built node by node, and written without holding its tables in memory."""

from collections.abc import Collection, Sequence
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import TensorProto, compose, helper, numpy_helper

from hpcrec import __version__
from hpcrec.errors import InputError
from hpcrec.storage.tensor_files import Streamed

MODEL, DATA = "model.onnx", "model.onnx.data"
OPSET = 20
BATCH = "batch"

Value = str  # The name of a tensor in the graph.
Dimensions = Sequence[int | str]

_IR_VERSION, _ML, _ML_OPSET = 9, "ai.onnx.ml", 3
_LARGEST_GRAPH = 2_000_000_000  # Protobuf's limit is 2 GiB.
_LARGEST_TOTAL = _LARGEST_GRAPH  # With the tables, if they are to lie in the same file.
_ALIGNMENT = 1 << 16  # At which any system can map external data.
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # Protobuf's numbers for these fields.


class Graph:
    def __init__(self, output_names: Collection[str]) -> None:
        self._model = helper.make_model(
            helper.make_graph([], "hpcrec", [], []),
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid(_ML, _ML_OPSET)],
            producer_name="hpcrec",
            producer_version=__version__,
        )
        self._graph, self._numbers = self._model.graph, count()
        self._stored: dict[Value, Streamed] = {}
        self._taken = set(output_names)

    def input(self, name: str, dtype: DTypeLike, shape: Dimensions) -> Value:
        """An underscore is added to a name that is taken, as by a column that has two roles."""
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        self._graph.input.append(helper.make_tensor_value_info(name, _type(dtype), shape))
        return name

    def output(self, name: str, value: Value, dtype: DTypeLike, shape: Dimensions) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, _type(dtype), shape))

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        """An input that is no `Value` is a constant, in the type that numpy gives it."""
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(self, kind: str, results: int, *inputs: Any, **attributes: Any) -> list[Value]:
        names = [each if type(each) is str else self._constant(each) for each in inputs]
        outputs = [self._name(kind) for _ in range(results)]
        self._graph.node.append(helper.make_node(kind, names, outputs, outputs[0], **attributes))
        return outputs

    def cast(self, value: Value, dtype: DTypeLike) -> Value:
        return self.op("Cast", value, to=_type(dtype))

    def stack(self, values: Sequence[Value], axis: int) -> Value:
        return self.op("Concat", *(self.op("Unsqueeze", v, [axis]) for v in values), axis=axis)

    def mapped(self, value: Value, **attributes: Any) -> Value:
        """Each element through a dictionary."""
        return self.op("LabelEncoder", value, domain=_ML, **attributes)

    def stored(self, tensor: Streamed) -> Value:
        """A constant whose pieces are only read by `write`."""
        self._stored[name := self._name("table")] = tensor
        return name

    def call(self, model: onnx.ModelProto, *inputs: Value) -> list[Value]:
        """Copies another model's graph into this one."""
        other = compose.add_prefix(model, f"{self._name('model')}/", inplace=True).graph
        for given, own in zip(inputs, other.input, strict=True):
            self._graph.node.append(helper.make_node("Identity", [given], [own.name]))
        self._graph.node.extend(other.node)
        self._graph.initializer.extend(other.initializer)
        return [output.name for output in other.output]

    def write(self, folder: Path) -> None:
        size = self._model.ByteSize()
        if size > _LARGEST_GRAPH:
            raise InputError(
                "the vocabularies and dense layers pass the 2 GB of an ONNX file. Lower "
                "--max-vocabulary."
            )
        inside = size + sum(tensor.nbytes for tensor in self._stored.values()) <= _LARGEST_TOTAL
        tensors = [
            (TensorProto(name=name, data_type=_type(tensor.dtype), dims=tensor.shape), tensor)
            for name, tensor in self._stored.items()
        ]
        if not inside:
            with (folder / DATA).open("wb") as file:
                for head, tensor in tensors:
                    self._graph.initializer.append(_as_external(head, tensor, file))
        with (folder / MODEL).open("wb") as file:
            self._write_model(file, tensors if inside else [])

    def _write_model(self, file: BinaryIO, tensors: list[tuple[TensorProto, Streamed]]) -> None:
        """A message is its fields in any order, so each tensor's bytes can come last in it."""
        starts = []
        for head, tensor in tensors:
            start = head.SerializeToString() + _field(_RAW_DATA, tensor.nbytes)
            starts.append(_field(_INITIALIZER, len(start) + tensor.nbytes) + start)
        graph = self._graph.SerializeToString()
        length = len(graph) + sum(map(len, starts)) + sum(tensor.nbytes for _, tensor in tensors)
        others = {f.name: value for f, value in self._model.ListFields() if f.number != _GRAPH}
        file.write(onnx.ModelProto(**others).SerializeToString() + _field(_GRAPH, length))
        file.write(graph)
        for start, (_, tensor) in zip(starts, tensors, strict=True):
            file.write(start)
            tensor.write(file)

    def _constant(self, value: Any) -> Value:
        array = np.asarray(value)
        array = array.astype(object) if array.dtype.kind == "U" else array
        self._graph.initializer.append(numpy_helper.from_array(array, name := self._name("const")))
        return name

    def _name(self, kind: str) -> Value:
        return f"hpcrec/{kind}_{next(self._numbers)}"


def _type(dtype: DTypeLike) -> int:
    return TensorProto.STRING if dtype is str else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _as_external(head: TensorProto, tensor: Streamed, file: BinaryIO) -> TensorProto:
    offset = file.seek(-file.tell() % _ALIGNMENT, 1)
    tensor.write(file)
    head.data_location = TensorProto.EXTERNAL
    for key, value in {"location": DATA, "offset": offset, "length": tensor.nbytes}.items():
        head.external_data.add(key=key, value=str(value))
    return head


def _field(number: int, length: int) -> bytes:
    """What precedes so many bytes of a field: its tag, and the length in groups of seven bits."""
    groups = [length >> shift & 0x7F for shift in range(0, length.bit_length() or 1, 7)]
    return bytes([number << 3 | 2, *(group | 0x80 for group in groups[:-1]), groups[-1]])
