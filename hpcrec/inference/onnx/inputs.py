"""The graph's inputs, and the nodes that encode them as `prepare` does."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.clicks.manifest import NULL_ID, UNKNOWN_ID, VOCABULARY, DenseFeature
from hpcrec.data.raw.fields import Fields
from hpcrec.data.raw.text.cells import Cells, Spelling
from hpcrec.data.sessions.manifest import SessionFields
from hpcrec.inference.columns import IdColumn
from hpcrec.inference.onnx.graph import Dimensions, Graph, Value
from hpcrec.inference.onnx.raw_rows import Columns
from hpcrec.inference.onnx.spellings import MOST_RESPELLED, other_spellings, respellable, tidied
from hpcrec.schema import NO_ID
from hpcrec.storage.arrow_files import ParquetWriter

Takes = Literal["text", "ids", "numbers", "milliseconds"]

_TYPES: dict[Takes, type] = {
    "text": str,
    "ids": np.int64,
    "numbers": np.float32,
    "milliseconds": np.int64,
}
_VOCABULARY_BYTES = 1 << 30  # Of all together. A graph cannot keep text in external data.
_BYTES_BESIDE_A_VALUE = 12
_LONGEST_IN_ALL_CASES = 8
_OUTSIDE_ANY_TABLE = 1 << 62


@dataclass(frozen=True)
class Input:
    """One input of the graph, as onnx.json lists it."""

    name: str
    column: str
    takes: Takes
    shape: list[int | str]
    vocabulary: str | None = None  # The file from which the caller takes the ids.
    hash_buckets: int | None = None


class RawInputs:
    """Adds inputs to a graph. `fields` says how the log was read, unless it was encoded."""

    def __init__(
        self, graph: Graph, fields: Fields | SessionFields | None, most_values: int, folder: Path
    ) -> None:
        self._graph, self._fields, self._most_values = graph, fields, most_values
        self._folder, self._room = folder, _VOCABULARY_BYTES
        self._spelling = Spelling(fields.missing_values if fields else (), False)
        self._looked_up: dict[Value, tuple[IdColumn, int]] = {}  # By the caller.
        self._files: dict[str, str] = {}
        self.listed: list[Input] = []

    def add(self, column: str, takes: Takes, shape: Dimensions) -> Value:
        name = self._graph.input(column, _TYPES[takes], shape)
        self.listed.append(Input(name, column, takes, [*shape]))
        return name

    def _has_room_for(self, column: IdColumn, copies: int) -> bool:
        """If so, the room is taken."""
        if column.index is None or column.index.hash_buckets or column.size > self._most_values:
            return False
        needed = copies * (column.index.text_bytes + _BYTES_BESIDE_A_VALUE * column.size)
        if fits := needed <= self._room:
            self._room -= needed
        return fits

    def ids(
        self,
        column: IdColumn,
        shape: Dimensions,
        missing: int = NULL_ID,
        *,
        name: str | None = None,
        copies: int = 1,
    ) -> tuple[Value, Value | None]:
        """The ids, and the text if the input takes that. A `name` replaces the column's.

        The graph is going to hold so many `copies` of the vocabulary.
        """
        graph, name = self._graph, name or column.name
        if self._has_room_for(column, copies):
            text = self._tidied(self.add(name, "text", shape))
            return self._encoded(text, column, missing), text
        ids = graph.input(name, np.int64, shape)
        file = buckets = None
        if column.index is not None:
            self._looked_up[ids] = column, missing
            file, buckets = self._vocabulary_file(column), column.index.hash_buckets
        self.listed.append(Input(ids, name, "ids", [*shape], file, buckets))
        # Gather fails on too high an id, but would count a negative one from the table's end.
        too_low = graph.op("Less", ids, min(missing, 0))
        outside = graph.op("Or", too_low, graph.op("GreaterOrEqual", ids, column.size))
        return graph.op("Where", outside, _OUTSIDE_ANY_TABLE, ids), None

    def numbers(self, columns: Sequence[str], shape: Dimensions, steps: Sequence[str]) -> Value:
        """[*shape, columns], as `dense.scale` gives them, with 0 for missing ones."""
        graph, op = self._graph, self._graph.op
        numbers = graph.stack([self.add(column, "numbers", shape) for column in columns], -1)
        if self._fields is None:
            return numbers
        missing = op("IsNaN", numbers)
        words = self._spelling.numbers(Cells.of(pa.array(self._fields.missing_values, pa.string())))
        for sentinel in words[
            np.isfinite(words) & np.isnan(self._spelling.without_sentinels(words))
        ]:
            missing = op("Or", missing, op("Equal", numbers, np.float32(sentinel)))
        numbers = op("Where", missing, np.float32(0), numbers)
        if "clip-zero" in steps:
            numbers = op("Relu", numbers)
        if "log1p" in steps or "signed-log1p" in steps:
            size = log1p(graph, graph.cast(op("Abs", numbers), np.float64))
            numbers = op("Mul", op("Sign", numbers), size)
        return numbers

    def feed(self, columns: Columns) -> dict[str, Array]:
        """What a caller gives the graph for these raw values."""
        feed = {}
        for one in self.listed:
            feed[one.name] = values = columns[one.column, one.takes not in ("text", "ids")]
            if one.name in self._looked_up:
                column, missing = self._looked_up[one.name]
                assert column.index is not None
                ids = column.index.ids_of(Cells.of(pa.array(values.reshape(-1), pa.string())))
                feed[one.name] = np.where(ids == NULL_ID, missing, ids).reshape(values.shape)
        return feed

    def _tidied(self, text: Value) -> Value:
        """Criteo's and Avazu's values are hashes and codes, which every tool writes alike."""
        fields = self._fields
        if fields is None or (
            isinstance(fields, Fields) and fields.is_public and not fields.ignore_case
        ):
            return text
        return tidied(self._graph, text, fields.decimal_comma, fields.ignore_case)

    def _encoded(self, text: Value, column: IdColumn, missing: int) -> Value:
        ids, respelled = dict.fromkeys(self._missing_words(), missing), list[tuple[int, str]]()
        for own, values in column.vocabulary():
            ids.update(zip(values.to_pylist(), own.tolist(), strict=True))
            respelled += respellable(own, values)[: MOST_RESPELLED - len(respelled)]
        if (fields := self._fields) and (kinds := fields.kinds_of([column.name])):
            kind = kinds[0]._replace(decimal_comma=fields.decimal_comma)
            for id_, value in respelled:
                for other in other_spellings(value, kind):
                    ids.setdefault(other.lower() if fields.ignore_case else other, id_)
        return self._graph.mapped(
            text, keys_strings=[*ids], values_int64s=[*ids.values()], default_int64=UNKNOWN_ID
        )

    def _missing_words(self) -> list[str]:
        """Each in the letter cases in which the log's reader takes it for missing."""
        words = {""}
        for word in self._fields.missing_values if self._fields else ():
            words |= {word, word.lower(), word.upper(), word.capitalize()}
            if len(word) <= _LONGEST_IN_ALL_CASES:
                words.update(map("".join, product(*((c.lower(), c.upper()) for c in word))))
        cells, _ = self._spelling.values(Cells.of(pa.array(tried := sorted(words))))
        return [tried[place] for place in np.flatnonzero(cells.starts == cells.ends)]

    def _vocabulary_file(self, column: IdColumn) -> str:
        if column.name not in self._files:
            is_fit = re.fullmatch(r"\w{1,50}", column.name, re.ASCII)
            name = f"{VOCABULARY}/{column.name if is_fit else f'table-{len(self._files)}'}.parquet"
            (self._folder / VOCABULARY).mkdir(exist_ok=True)
            schema = pa.schema({"value": pa.string(), "id": pa.int64()})
            with ParquetWriter(self._folder / name, schema, use_dictionary=False) as writer:
                for ids, values in column.vocabulary():
                    writer.write_table(pa.table([values, ids], schema=schema))
            self._files[column.name] = name
        return self._files[column.name]


def log1p(graph: Graph, doubles: Value) -> Value:
    """Gives float32."""
    return graph.cast(graph.op("Log", graph.op("Add", doubles, 1.0)), np.float32)


def standardized(graph: Graph, numbers: Value, features: Sequence[DenseFeature]) -> Value:
    """Of [..., features], in float64 like `dense.standardize`."""
    centred = graph.op("Sub", graph.cast(numbers, np.float64), [float(f.mean) for f in features])
    return graph.cast(graph.op("Div", centred, [float(f.std) for f in features]), np.float32)


def widened(graph: Graph, lists: Value, filler: object = NO_ID) -> Value:
    """[batch, length, ...] with one more place, so that a length of 0 is no special case."""
    return graph.op("Pad", lists, [0, 1], filler, [1])


def newest(graph: Graph, present: Value, most: int, places: int) -> tuple[Value, Value]:
    """Finds each row's last `most` entries that are `present`, oldest first.

    Gives their [batch, places] columns, and their [batch] number. The columns that follow them
    are the row's last.
    """
    op = graph.op
    ranks = op("CumSum", graph.cast(present, np.int64), 1)
    total = op("Slice", ranks, [-1], [np.iinfo(np.int64).max], [1])
    lengths = op("Min", total, most)
    skipped = op("Add", op("Sub", total, lengths), np.arange(places))
    before = op("Unsqueeze", op("Slice", ranks, [0], [-1], [1]), [1])
    is_before = op("LessOrEqual", before, op("Unsqueeze", skipped, [2]))
    columns = op("ReduceSum", graph.cast(is_before, np.int64), [2], keepdims=0)
    return columns, op("Squeeze", lengths, [1])
