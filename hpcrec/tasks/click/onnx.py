"""A click model as an ONNX graph: raw columns in, probabilities out."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from hpcrec.arrays import Array
from hpcrec.batch import sample_dtype
from hpcrec.data.clicks.manifest import NULL_ID
from hpcrec.errors import InputError
from hpcrec.inference.config import ExportConfig
from hpcrec.inference.description import Description
from hpcrec.inference.onnx.graph import BATCH, Graph, Value
from hpcrec.inference.onnx.inputs import RawInputs, newest, standardized, widened
from hpcrec.inference.onnx.raw_rows import as_lists, raw_numbers, raw_values, share_columns
from hpcrec.inference.onnx.tables import GraphTables
from hpcrec.inference.onnx.tracing import EXAMPLE_ROWS, traced
from hpcrec.inference.tables import id_ranges
from hpcrec.models.contracts import CheckedModel
from hpcrec.models.inputs import Inputs
from hpcrec.schema import NO_ID, PROBABILITY, columns_by_label
from hpcrec.storage.tensor_files import Streamed
from hpcrec.tasks.click.scorer import ClickScorer


class ClickGraph:
    def __init__(
        self,
        scorer: ClickScorer,
        folder: Path,
        description: Description,
        out: Path,
        config: ExportConfig,
    ) -> None:
        self._scorer, self._raw, self._schema = scorer, scorer.raw, scorer.schema
        self.rows_at_a_time = max(2, scorer.batch_rows)
        if config.top_k is not None:
            raise InputError("--top-k is for session models, and this one scores clicks. Drop it.")
        schema, fields = scorer.schema, scorer.raw.fields if scorer.raw else None
        self._outputs = columns_by_label(PROBABILITY, schema.labels)
        self.graph = graph = Graph(self._outputs)
        self.inputs = RawInputs(graph, fields, config.max_vocabulary, out)
        self._tables = GraphTables(graph, folder, description)
        self._numeric = fields.dense if fields else schema.dense
        self._names = (*fields.tables, *fields.histories) if fields else schema.features
        self._is_list = [width > 1 for width in schema.feature_widths]
        first_list = len(fields.categorical if fields else schema.categorical)
        self._is_list[first_list:] = [True] * (len(self._names) - first_list)
        logits = self._logits()
        offsets = np.zeros(len(schema.labels), np.float32)
        offsets[0] = scorer.logit_offset
        # onnxruntime's Sigmoid loses the digits of small probabilities.
        odds_against = graph.op("Exp", graph.op("Sub", -offsets, logits))
        probabilities = graph.op("Reciprocal", graph.op("Add", odds_against, np.float32(1)))
        for label, name in zip([0, *range(len(offsets))], self._outputs, strict=False):
            graph.output(
                name, graph.op("Gather", probabilities, label, axis=1), np.float32, [BATCH]
            )

    def raw_rows(self, samples: Array) -> tuple[dict[str, Array], pa.Table, dict[str, Any]]:
        scorer, raw, numbers = self._scorer, self._raw, samples["dense"]
        if raw is not None:
            numbers = raw_numbers(numbers, raw.scaling, raw.steps)
            numbers = numbers.round() if raw.fields.is_public else numbers
        columns = {(name, True): numbers[:, i].copy() for i, name in enumerate(self._numeric)}
        stored = scorer.made_bags.schema if scorer.made_bags else self._schema
        for feature, own in enumerate(stored.id_columns):
            ids, table = samples["ids"][:, own], stored.feature_tables[feature]
            ids = ids if self._is_list[feature] else ids[:, 0]
            columns[self._names[feature], False] = raw_values(scorer.id_columns[table], ids)
        share_columns(columns)
        has_bags = raw is None and bool(self._schema.bag_sizes)
        rows = {name: _as_arrow(values, has_bags) for (name, _), values in columns.items()}
        return self.inputs.feed(columns), pa.table(rows), {}

    def made_up_samples(self, count: int) -> Array:
        bags, random = self._scorer.made_bags, np.random.default_rng(0)
        samples = np.zeros(count, sample_dtype(schema := bags.schema if bags else self._schema))
        samples["dense"] = random.normal(size=samples["dense"].shape)
        sizes = [schema.table_sizes[table] for table in schema.id_tables]
        samples["ids"] = random.integers(0, sizes, samples["ids"].shape)
        return samples

    def difference(self, outputs: dict[str, Array], predicted: pa.Table) -> float:
        return np.abs([outputs[name] - predicted[name].to_numpy() for name in self._outputs]).max()

    def _logits(self) -> Value:
        """[batch, labels]"""
        graph, schema, scorer = self.graph, self._schema, self._scorer
        width = scorer.features.dimension
        given: dict[str, tuple[Value, torch.Tensor]] = {}  # Each with an example to trace.
        if self._numeric:
            dense = self.inputs.numbers(
                self._numeric, [BATCH], self._raw.steps if self._raw else ()
            )
            dense = standardized(graph, dense, self._raw.scaling) if self._raw else dense
            given["dense"] = dense, torch.zeros(EXAMPLE_ROWS, len(self._numeric))
        vectors = [
            graph.op("Unsqueeze", self._feature(f), [1]) for f in range(len(schema.categorical))
        ]
        histories = [self._history(f) for f in range(len(vectors), len(schema.features))]
        if vectors:
            joined = graph.op("Concat", *vectors, *(rows for rows, _ in histories), axis=1)
            given["vectors"] = joined, torch.zeros(EXAMPLE_ROWS, scorer.features.vectors, width)
        if histories:
            lengths = graph.stack([length for _, length in histories], 1)
            given["lengths"] = lengths, torch.ones(EXAMPLE_ROWS, len(histories), dtype=torch.int64)
        model = scorer.model.model if isinstance(scorer.model, CheckedModel) else scorer.model

        def logits_of(*tensors: torch.Tensor) -> torch.Tensor:
            own, first = dict(zip(given, tensors, strict=True)), tensors[0]
            dense = own["dense"] if "dense" in own else first.new_zeros(len(first), 0)
            rows = own["vectors"] if vectors else first.new_zeros(len(first), 0, width)
            if histories:
                return model(scorer.vectors.with_histories(dense, rows, own["lengths"])).float()
            return model(Inputs(dense=dense, embeddings=rows)).float()

        values, example = zip(*given.values(), strict=True)
        (logits,) = graph.call(traced(model, logits_of, example), *values)
        return graph.op("Reshape", logits, [-1, len(schema.labels)])

    def _feature(self, feature: int) -> Value:
        """[batch, dimension]"""
        graph, op, scorer = self.graph, self.graph.op, self._scorer
        is_mean = scorer.features.config.pooling == "mean"
        if self._is_list[feature]:
            ids, present = self._list(feature)
            if self._raw and (most := self._raw.fields.max_bag_size):
                ranks = op("CumSum", graph.cast(present, np.int64), 1)
                present = op("And", present, op("LessOrEqual", ranks, most))
            weights = graph.cast(present, np.float32)
            if is_mean:
                weights = op(
                    "Div", weights, op("Max", op("ReduceSum", weights, [1]), np.float32(1))
                )
            rows = op("Mul", self._rows(feature, ids), op("Unsqueeze", weights, [2]))
            return self._projected(feature, op("ReduceSum", rows, [1], keepdims=0))
        may_be_empty = self._raw is None and bool(self._schema.bag_sizes)
        column = scorer.id_columns[feature]
        ids, _ = self.inputs.ids(column, [BATCH], NO_ID if may_be_empty else NULL_ID)
        if (bags := scorer.made_bags) is not None:
            size = bags.schema.bag_sizes[feature]
            pieces = (bags.of_ids(feature, own) for own in id_ranges(column.size, size))
            ids = op("Gather", graph.stored(Streamed(np.int64, (column.size, size), pieces)), ids)
            rows = op(
                "ReduceMean" if is_mean else "ReduceSum", self._rows(feature, ids), [1], keepdims=0
            )
        elif may_be_empty:
            weights = op("Unsqueeze", graph.cast(op("Greater", ids, NO_ID), np.float32), [1])
            rows = op("Mul", self._rows(feature, op("Max", ids, 0)), weights)
        else:
            rows = self._rows(feature, ids)
        return self._projected(feature, rows)

    def _history(self, feature: int) -> tuple[Value, Value]:
        """[batch, history length, dimension], and the [batch] lengths."""
        graph, op, most = self.graph, self.graph.op, self._schema.history_length
        table, (ids, present) = self._schema.feature_tables[feature], self._list(feature)
        places, lengths = newest(graph, present, most, most)
        rows = self._projected(table, self._rows(table, op("GatherElements", ids, places, axis=1)))
        kept = op("Less", np.arange(most)[:, None], op("Unsqueeze", lengths, [1, 2]))
        return op("Mul", rows, graph.cast(kept, np.float32)), lengths

    def _list(self, feature: int) -> tuple[Value, Value]:
        """[batch, length] ids, with 0 for the padding, and which are no padding."""
        name, op = self._names[feature], self.graph.op
        column = self._scorer.id_columns[self._schema.feature_tables[feature]]
        ids, _ = self.inputs.ids(column, [BATCH, f"length_{feature}"], NO_ID, name=name)
        ids = widened(self.graph, ids)
        return op("Max", ids, 0), op("Greater", ids, NO_ID)

    def _rows(self, table: int, ids: Value) -> Value:
        tables, op = self._scorer.features, self.graph.op
        if table not in tables.split:
            return self._tables.rows(table, ids)
        collisions, other = tables.config.qr_collisions, tables.features + tables.split.index(table)
        return op(
            "Mul" if tables.config.qr_operation == "mult" else "Add",
            self._tables.rows(table, op("Div", ids, collisions)),
            self._tables.rows(other, op("Mod", ids, collisions)),
        )

    def _projected(self, table: int, rows: Value) -> Value:
        if str(table) not in (projections := self._scorer.vectors.projections):
            return rows
        return self.graph.op("MatMul", rows, projections.get_parameter(f"{table}.weight").numpy().T)


def _as_arrow(values: Array, has_bags: bool) -> pa.Array:
    """Lists lose their padding. In encoded rows with bags, even single ids are lists."""
    is_ids = values.dtype.kind == "i"
    if values.ndim == 1 and not (has_bags and is_ids):
        return pa.array(values)
    values = values.reshape(len(values), -1)
    return as_lists(values, values != (NO_ID if is_ids else ""))
