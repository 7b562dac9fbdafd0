"""An exported model's tables as constants of the graph, in float32 or in int8."""

from pathlib import Path

import numpy as np

from hpcrec.arrays import Array
from hpcrec.inference.description import TABLES, Description
from hpcrec.inference.onnx.graph import Graph, Value
from hpcrec.inference.tables import range_rows
from hpcrec.storage.tensor_files import Streamed, TensorFile


class GraphTables:
    def __init__(self, graph: Graph, folder: Path, description: Description) -> None:
        self._graph, file = graph, TensorFile(folder / TABLES)
        self._tables = [(file.tensors[name], w) for name, (_, w) in description.tables.items()]
        self._is_int8 = description.quantization == "int8"
        self._stored: dict[int, list[Value]] = {}

    def rows(self, table: int, ids: Value | None) -> Value:
        """[*ids' shape, width], or the whole table."""
        graph, parts = self._graph, self._parts(table)
        parts = parts if ids is None else [graph.op("Gather", part, ids) for part in parts]
        if not self._is_int8:
            return parts[0]
        levels, scales, least = parts
        return graph.op("Add", graph.op("Mul", graph.cast(levels, np.float32), scales), least)

    def _parts(self, table: int) -> list[Value]:
        if table not in self._stored:
            rows, width = self._tables[table]
            parts = [rows]
            if self._is_int8:
                ending = rows[:, width:].view("<f4")
                parts = [rows[:, :width], ending[:, :1], ending[:, 1:]]
            self._stored[table] = [self._graph.stored(_in_pieces(part)) for part in parts]
        return self._stored[table]


def _in_pieces(rows: Array) -> Streamed:
    step = range_rows(rows.shape[1])
    return Streamed(rows.dtype, rows.shape, np.split(rows, range(step, len(rows), step)))
