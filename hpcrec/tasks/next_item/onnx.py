"""A next-item model as an ONNX graph: histories in, the best items out."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from hpcrec.arrays import Array
from hpcrec.data.clicks.manifest import NULL_ID
from hpcrec.inference.config import DEFAULT_TOP_K, MAX_TOP_K, ExportConfig
from hpcrec.inference.description import Description
from hpcrec.inference.onnx.graph import BATCH, Graph, Value
from hpcrec.inference.onnx.inputs import RawInputs, newest, widened
from hpcrec.inference.onnx.tables import GraphTables
from hpcrec.inference.onnx.tracing import EXAMPLE_ROWS, traced
from hpcrec.inference.vectors import VECTOR
from hpcrec.models.sessions.padded import answer_padded, boost_padded
from hpcrec.storage.tensor_files import Streamed
from hpcrec.tasks.next_item.onnx_events import EncodedEvents, Events, RawEvents
from hpcrec.tasks.next_item.scorer import SessionScorer

_ITEMS, _SCORES = "items", "scores"
_SCORES_AT_A_TIME = 1 << 25
_LEAST_NORM = np.float32(1e-12)  # As in torch's `normalize`.
_NEVER = np.float32(-np.inf)


class SessionGraph:
    def __init__(
        self,
        scorer: SessionScorer,
        folder: Path,
        description: Description,
        out: Path,
        config: ExportConfig,
    ) -> None:
        self._scorer, self._model, self._items = scorer, scorer.model, scorer.id_columns[0]
        self._k = k = min(config.top_k or DEFAULT_TOP_K, self._items.size)
        self.rows_at_a_time = max(2, _SCORES_AT_A_TIME // self._items.size)
        self.graph = graph = Graph((_ITEMS, _SCORES, VECTOR.name))
        encoder, op = scorer.encoder, graph.op
        self.inputs = RawInputs(
            graph, encoder.fields if encoder else None, config.max_vocabulary, out
        )
        self._tables = GraphTables(graph, folder, description)
        self._source = (RawEvents if encoder else EncodedEvents)(scorer, graph, self.inputs)
        events = self._source.events()
        vectors, own_items, boosts, lengths = self._answers(events)
        scores = self._scores(vectors)
        if (successors := self._model.successors) is not None:
            span = self._model.config.max_session_length
            example = [torch.ones(EXAMPLE_ROWS, *more, dtype=torch.int64) for more in ([], [span])]
            boost = traced(successors, partial(boost_padded, self._model), example)
            added = graph.call(boost, lengths, own_items)
            scores = op("ScatterElements", scores, *added, axis=1, reduction="add")
        if scorer.excludes_seen:
            seen = widened(graph, events.ids[0], NULL_ID)
            scores = op(
                "ScatterElements", scores, seen, op("Expand", _NEVER, op("Shape", seen)), axis=1
            )
        elif self._model.config.session_items:
            scores = op("ScatterElements", scores, own_items, boosts, axis=1, reduction="add")
        best, ids = graph.ops("TopK", 2, scores, [k])
        is_empty = op("Unsqueeze", op("Equal", lengths, 0), [1])
        best = op("Where", is_empty, _NEVER, best)
        ids = op("Where", op("IsInf", best), NULL_ID, ids)
        self._gives_text = events.takes_text
        if self._gives_text:
            assert self._items.index is not None
            values = self._items.index.take(np.arange(self._items.size))
            ids = op("Gather", values.to_numpy(zero_copy_only=False), ids)
        graph.output(_ITEMS, ids, str if self._gives_text else np.int64, [BATCH, k])
        graph.output(_SCORES, best, np.float32, [BATCH, k])
        vectors = op("Where", is_empty, np.float32(0), vectors)
        graph.output(VECTOR.name, vectors, np.float32, [BATCH, self._model.shape.embedding_dim])

    def raw_rows(self, samples: Array) -> tuple[dict[str, Array], pa.Table, dict[str, Any]]:
        """Each history is a whole sample's, with its target."""
        if not (samples := samples[samples["length"] > 0]).size:
            samples = self.made_up_samples(1)
        columns, rows = self._source.raw_rows(samples)
        top_k = min(2 * self._k, MAX_TOP_K)  # Rounding may swap an item with the next.
        return self.inputs.feed(columns), rows, {"top_k": top_k, "vectors": True}

    def made_up_samples(self, count: int) -> Array:
        records, random = self._scorer.records, np.random.default_rng(0)
        samples = np.zeros(count, records.dtype)
        samples["length"] = random.integers(1, records.span, count)
        sizes = np.array(records.table_sizes)
        samples["ids"] = random.integers(np.minimum(1, sizes - 1), sizes, samples["ids"].shape)
        samples["numbers"] = random.normal(size=samples["numbers"].shape)
        return samples

    def difference(self, outputs: dict[str, Array], predicted: pa.Table) -> float:
        """Of each listed item's score, relative to the row's largest if that is over 1."""
        items, index, largest = outputs[_ITEMS], self._items.index, 0.0
        if index is not None and not self._gives_text:
            items = (
                index.take(items.reshape(-1)).to_numpy(zero_copy_only=False).reshape(items.shape)
            )
        rows = zip(
            items, outputs[_SCORES], outputs[VECTOR.name], predicted.to_pylist(), strict=True
        )
        for own, scores, vector, row in rows:
            expected, count = row[_SCORES], min(self._k, len(row[_SCORES]))
            of_item = dict(zip(row[_ITEMS], expected, strict=True))
            by_item = [of_item.get(item, expected[-1]) for item in own[:count].tolist()]
            pairs = [(scores[:count], expected[:count]), (scores[:count], by_item)]
            for found, wanted in (*pairs, (vector, row[VECTOR.name] or 0)):
                scale = np.abs(wanted).max(initial=1)
                largest = np.abs(found - wanted).max(initial=largest * scale) / scale
            if np.isfinite(scores[count:]).any():
                return np.inf
        return largest

    def _answers(self, events: Events) -> tuple[Value, Value, Value, Value]:
        """The queries' vectors, the items that the model read, their boosts and their number."""
        graph, op, shape = self.graph, self.graph.op, self._model.shape
        span, encoder = self._model.config.max_session_length, self._scorer.encoder
        most = min(span - 1, (encoder and encoder.longest) or span)
        places, lengths = newest(graph, widened(graph, events.present, False), most, span)
        places = op("Unsqueeze", places, [2])

        def of_newest(values: Value, filler: object) -> Value:
            return op("GatherND", widened(graph, values, filler), places, batch_dims=1)

        ids = [of_newest(own, NULL_ID) for own in events.ids]
        rows = graph.stack([self._tables.rows(table, own) for table, own in enumerate(ids)], 2)
        values = [op("Max", lengths, 1), ids[0], rows]
        example = [
            torch.ones(EXAMPLE_ROWS, dtype=torch.int64),
            torch.ones(EXAMPLE_ROWS, span, dtype=torch.int64),
            torch.ones(EXAMPLE_ROWS, span, len(ids), shape.embedding_dim),
        ]
        if events.numbers is not None:
            values.append(of_newest(events.numbers, np.float32(0)))
            example.append(torch.ones(EXAMPLE_ROWS, span, shape.numbers))
        model = traced(self._model, partial(answer_padded, self._model), example)
        vectors, boosts = graph.call(model, *values)
        return vectors, ids[0], boosts, lengths

    def _scores(self, vectors: Value) -> Value:
        """[batch, items], with minus infinity for the ids that stand for no item."""
        op, table = self.graph.op, self._tables.rows(0, None)
        scores = op("Gemm", vectors, table, transB=1)
        if self._model.config.cosine_scale:
            norms = op("Max", op("ReduceL2", table, [1], keepdims=0), _LEAST_NORM)
            scores = op("Div", scores, norms)
        biases, successors = np.full(self._items.size, _NEVER), self._model.successors
        for ids, _ in self._items.vocabulary():
            biases[ids[ids >= self._model.shape.first_item]] = 0
        if successors is not None and successors.recency is not None:
            biases += self._model.config.successor_boost * successors.recency.numpy()
        return op("Add", scores, self.graph.stored(Streamed.of(biases)))
