"""The inputs of a next-item model's ONNX graph, and the nodes that make its features of them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.clicks.manifest import NULL_ID, UNKNOWN_ID
from hpcrec.data.raw.text.cells import Cells
from hpcrec.data.sessions.features import DAY, WEEKDAY_SINES
from hpcrec.data.sessions.manifest import AGE, WEEKDAY, list_column
from hpcrec.inference.columns import IdColumn
from hpcrec.inference.onnx.graph import BATCH, Graph, Value
from hpcrec.inference.onnx.inputs import RawInputs, log1p, standardized
from hpcrec.inference.onnx.raw_rows import Columns, as_lists, raw_numbers, raw_values, share_columns
from hpcrec.storage.tensor_files import Streamed
from hpcrec.tasks.next_item.scorer import SessionScorer

_SHAPE = BATCH, "length"
_MILLISECOND = 10**6
_END = np.iinfo(np.int64).max


class Events(NamedTuple):
    """Each is [batch, length], oldest first."""

    present: Value  # Neither padding nor a repeat that is dropped.
    ids: list[Value]  # For each table.
    numbers: Value | None  # With a last dimension for the features.
    takes_text: bool  # For the items.


class EncodedEvents:
    """For a model without vocabularies."""

    def __init__(self, scorer: SessionScorer, graph: Graph, inputs: RawInputs) -> None:
        self._scorer, self._graph, self._inputs = scorer, graph, inputs
        self._columns = scorer.records.columns

    def events(self) -> Events:
        ids = [self._inputs.ids(column, _SHAPE)[0] for column in self._scorer.id_columns]
        numeric = self._columns.numeric
        numbers = self._inputs.numbers(numeric, _SHAPE, ()) if numeric else None
        return Events(self._graph.op("Greater", ids[0], NULL_ID), ids, numbers, False)

    def raw_rows(self, samples: Array) -> tuple[Columns, pa.Table]:
        """The same histories for the graph and for `predict`."""
        present, names = _present(samples), self._columns
        ids = (samples["ids"] * present[..., None]).astype(np.int64)
        columns = {(name, False): ids[..., i] for i, name in enumerate(names.categorical)}
        columns |= {
            (name, True): samples["numbers"][..., i] for i, name in enumerate(names.numeric)
        }
        return columns, pa.table(
            {name: as_lists(own, present) for (name, _), own in columns.items()}
        )


class RawEvents(EncodedEvents):
    """Only the log's columns that the model uses become inputs."""

    def __init__(self, scorer: SessionScorer, graph: Graph, inputs: RawInputs) -> None:
        super().__init__(scorer, graph, inputs)
        assert scorer.encoder is not None
        self._encoder, self._fields = scorer.encoder, scorer.encoder.fields
        self._tables = [[*self._encoder.indexes].index(name) for name in self._columns.categorical]
        by_column = {list_column(one.name): one for one in self._encoder.manifest.numeric}
        self._numeric = [by_column[name] for name in self._columns.numeric]
        self._logged = self._encoder.id_columns[: 1 + len(self._fields.categorical)]

    def events(self) -> Events:
        graph, op, fields = self._graph, self._graph.op, self._fields
        # The graph also holds the items for its output, and for their features.
        copies = [1 + (table == self._tables[0]) for table in range(len(self._logged))]
        copies[0] += self._encoder.item_features is not None
        given = {
            table: self._inputs.ids(column, _SHAPE, copies=copies[table])
            for table, column in enumerate(self._logged)
            if table in (0, *self._tables)
        }
        ids, (items, text) = {table: own for table, (own, _) in given.items()}, given[0]
        numbers = self._of_times(items) if {WEEKDAY, AGE} & {f.name for f in self._numeric} else {}
        for name in (one.name for one in self._numeric if one.name in fields.dense):
            numbers[name] = self._inputs.numbers([name], _SHAPE, fields.dense_transform)
        if self._encoder.item_features is not None:
            self._add_item_features(items, text, ids, numbers)
        joined = None
        if self._numeric:
            joined = op("Concat", *(numbers[one.name] for one in self._numeric), axis=2)
            joined = standardized(graph, joined, self._numeric)
        present = op("And", self._stays(items, text), op("Greater", ids[self._tables[0]], NULL_ID))
        takes_text = given.get(self._tables[0], (None, None))[1] is not None
        return Events(present, [ids[table] for table in self._tables], joined, takes_text)

    def raw_rows(self, samples: Array) -> tuple[Columns, pa.Table]:
        """Samples hold no times, so the clicks come some days after their newest item's first."""
        fields, present = self._fields, _present(samples)
        ids = {0: np.full(present.shape, UNKNOWN_ID)}
        ids |= {table: samples["ids"][..., i] for i, table in enumerate(self._tables)}
        columns = {
            (column.name, False): raw_values(column, ids.get(table, NULL_ID) * present)
            for table, column in enumerate(self._logged)
        }
        numbers = raw_numbers(samples["numbers"], self._numeric, fields.dense_transform)
        columns |= {(name, True): np.zeros(present.shape, np.float32) for name in fields.dense}
        for place, feature in enumerate(self._numeric):
            if feature.name in fields.dense:
                columns[feature.name, True] = numbers[..., place]
        share_columns(columns)
        present = present & (columns[fields.item, False] != "")
        sessions, places = np.indices(present.shape)
        rows = {name: own[present] for (name, _), own in columns.items()}
        rows[fields.session] = sessions[present].astype(str)
        if fields.time:
            known = self._encoder.first_seen
            first = known[ids[0]].max(1, keepdims=True) if len(known) else 0
            times = (first + sessions % 10 * DAY) // _MILLISECOND + 60_000 * places
            columns[fields.time, True], rows[fields.time] = times, times[present].astype("M8[ms]")
        if fields.time_offset:
            rows[fields.time_offset] = np.zeros(present.sum(), np.int64)
        return columns, pa.table(rows)

    def _stays(self, items: Value, text: Value | None) -> Value:
        """As `not_repeated`. Without their text, no two unknown items are the same."""
        graph, op, values = self._graph, self._graph.op, text or items
        present = op("Greater", items, NULL_ID)
        if self._fields.repeats == "keep":
            return present
        ranks = op("CumSum", graph.cast(present, np.int64), 1)
        # [batch, click, other click]
        ahead = op("Sub", op("Unsqueeze", ranks, [2]), op("Unsqueeze", ranks, [1]))
        counts = (
            op("Greater", ahead, 0) if self._fields.repeats == "drop" else op("Equal", ahead, 1)
        )
        same = op("Equal", op("Unsqueeze", values, [2]), op("Unsqueeze", values, [1]))
        repeats = op("ReduceSum", graph.cast(op("And", same, counts), np.int64), [2], keepdims=0)
        is_new = op("Equal", repeats, 0)
        return op(
            "And", present, is_new if text else op("Or", is_new, op("Equal", items, UNKNOWN_ID))
        )

    def _of_times(self, items: Value) -> dict[str, Value]:
        """[batch, length, 1] each, as `log_ages` and `as_lists` make them."""
        graph, op = self._graph, self._graph.op
        times = op("Mul", self._inputs.add(self._fields.time, "milliseconds", _SHAPE), _MILLISECOND)
        days = op("Div", op("Sub", times, op("Mod", times, DAY)), DAY)
        first_seen = self._encoder.first_seen.copy()
        first_seen[: UNKNOWN_ID + 1] = _END
        since = op("Gather", graph.stored(Streamed.of(first_seen)), items)
        age = op("Sub", times, op("Where", op("Less", since, times), since, times))
        features = {
            WEEKDAY: op("Gather", WEEKDAY_SINES, op("Mod", days, len(WEEKDAY_SINES))),
            AGE: log1p(graph, op("Div", graph.cast(age, np.float64), float(DAY))),
        }
        return {name: op("Unsqueeze", value, [2]) for name, value in features.items()}

    def _add_item_features(
        self, items: Value, text: Value | None, ids: dict[int, Value], numbers: dict[str, Value]
    ) -> None:
        """Each becomes a constant with a row for each listed item, and a last for the others."""
        assert self._encoder.item_features is not None
        graph, table = self._graph, self._encoder.item_features.table
        names, *attributes = (column.combine_chunks() for column in table.columns)

        def looked_up(values: Array, places: Value) -> Value:
            return graph.op("Gather", graph.stored(Streamed.of(values)), places)

        if text is not None:
            listed = {"keys_strings": names.to_pylist(), "values_int64s": range(len(names))}
            rows = graph.mapped(text, **listed, default_int64=len(names))
        else:
            row_of_id = np.full(self._logged[0].size, len(names))
            row_of_id[_ids_of(self._logged[0], names)] = np.arange(len(names))
            row_of_id[: UNKNOWN_ID + 1] = len(names)
            rows = looked_up(row_of_id, items)
        for number, column in enumerate(self._encoder.id_columns[len(self._logged) :]):
            own = np.append(_ids_of(column, attributes[number]), NULL_ID)
            ids[len(self._logged) + number] = looked_up(own, rows)
        dense = attributes[len(self._fields.item_categorical) :]
        for name, values in zip(self._fields.item_dense, dense, strict=True):
            own = np.append(np.nan_to_num(values.to_numpy(zero_copy_only=False)), np.float32(0))
            numbers[name] = looked_up(own[:, None], rows)


def _ids_of(column: IdColumn, values: pa.Array) -> Array:
    assert column.index is not None
    return column.index.ids_of(Cells.of(values))


def _present(samples: Array) -> Array:
    return np.arange(samples["ids"].shape[1]) < samples["length"][:, None]
