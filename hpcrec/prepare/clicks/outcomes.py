"""Labels, weights, groups, segments and kept columns, from a chunk to the stored columns."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcrec.arrays import Array
from hpcrec.data.raw.fields import Fields
from hpcrec.data.raw.outcomes import VALUES_SHOWN, Outcomes
from hpcrec.errors import InputError
from hpcrec.prepare.pack import Pack, PackWriter
from hpcrec.prepare.parsing import Chunk
from hpcrec.schema import GROUP, MISSING_LABEL, SEGMENT, WEIGHT, Schema
from hpcrec.storage.arrow_files import ParquetReader

MAX_SEGMENTS = 1000
_NO_SEGMENT = "(missing)"
_ROW = "row"  # A row's number among all chunks, by which its kept columns are found.
_CELLS = {WEIGHT: np.float32, GROUP: np.int64, SEGMENT: np.int32, _ROW: np.int64}


def nbytes_of(outcomes: Outcomes) -> int:
    return sum(part.nbytes + 128 for part in (*outcomes[:4], *outcomes.kept) if part is not None)


def write_outcomes(blocks: list[Outcomes], fields: Fields, pack: PackWriter) -> dict[str, Any]:
    """Gives notes on them."""
    labels, weights, groups, segments, kept, values = zip(*blocks, strict=True)
    for own in (joined := np.concatenate(labels, axis=1)):
        pack.add("labels", own)
    notes: dict[str, Any] = {"positives": (joined == 1).sum(axis=1).tolist()}
    notes["clicks"] = notes["positives"][0]
    notes["outcome_bytes"] = sum(map(nbytes_of, blocks)) - joined.nbytes
    notes["label_values"] = [_some(own) for own in zip(*values, strict=True)]
    if fields.weight:
        pack.add(WEIGHT, joined := np.concatenate(weights))
        notes[WEIGHT] = float(joined.sum(dtype=np.float64))
    if fields.group:
        pack.add(GROUP, np.concatenate(groups))
    if fields.segment:
        encoded = pc.dictionary_encode(pa.concat_arrays(segments))
        _limit_segments(len(encoded.dictionary), fields)
        pack.add(SEGMENT, encoded.indices.to_numpy())
        notes[SEGMENT] = [text or _NO_SEGMENT for text in encoded.dictionary.to_pylist()]
    if fields.keep:
        table = pa.table([*map(pa.chunked_array, zip(*kept, strict=True))], list(fields.keep))
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as stream:
            stream.write_table(table)
        pack.add("kept", np.frombuffer(sink.getvalue(), np.uint8))
        notes["kept"] = [str(kind) for kind in table.schema.types]
    return notes


def _some(lists: Sequence[list[str]]) -> list[str]:
    return list(dict.fromkeys(chain(*lists)))[:VALUES_SHOWN]


def _limit_segments(count: int, fields: Fields) -> None:
    if count > MAX_SEGMENTS:
        raise InputError(
            f"--segment {fields.segment} has over {MAX_SEGMENTS:,} values, and each would get "
            "figures of its own. Name a coarser column. For figures within users, give --group."
        )


def refuse_unseen_positives(chunks: Sequence[Chunk], fields: Fields) -> None:
    for label, (column, positive) in enumerate(zip(fields.labels, fields.positives, strict=False)):
        if positive and not any(chunk.notes["positives"][label] for chunk in chunks):
            seen = _some([chunk.notes["label_values"][label] for chunk in chunks])
            found = f"Among its values are: {', '.join(map(repr, seen))}" if seen else "It is empty"
            raise InputError(
                f"no row has {positive!r} in {column}. Name its positive value in --label. {found}."
            )


def outcome_columns(chunks: Sequence[Chunk], fields: Fields) -> dict[str, Any]:
    """What a schema has beyond its features' tables."""
    segments = {text for chunk in chunks for text in chunk.notes.get(SEGMENT, ())}
    _limit_segments(len(segments), fields)
    if fields.weight and not any(chunk.notes[WEIGHT] for chunk in chunks):
        raise InputError(f"{fields.weight} is 0 in every row. Name another column in --weight.")
    return {
        "labels": fields.label_names,
        "histories": fields.history_tables,
        "history_length": fields.history_length,
        "has_weights": bool(fields.weight),
        "has_groups": bool(fields.group),
        "segments": tuple(sorted(segments)),
        "kept": fields.keep,
    }


class OutcomeEncoder:
    """As 32-bit cells, like the features: [width, rows], with the labels first."""

    def __init__(self, schema: Schema, chunks: Sequence[Chunk], borders: Array) -> None:
        """`borders` are the chunks' first rows."""
        self._schema, self._chunks, self._borders = schema, chunks, borders
        self._segments = {text: number for number, text in enumerate(schema.segments)}
        self.width, self._places = len(schema.labels), {}
        for name in (*schema.metric_columns, *[_ROW] * bool(schema.kept)):
            start, self.width = self.width, self.width + np.dtype(_CELLS[name]).itemsize // 4
            self._places[name] = slice(start, self.width)
        kinds = zip(*(chunk.notes.get("kept", ()) for chunk in chunks), strict=True)
        self._kept_as_text = [len(set(own)) > 1 for own in kinds]  # Where the files disagree.
        self._kept_in_hand: tuple[int, pa.Table] | None = None

    def fill(self, cells: Array, pack: Pack, chunk: int, start: int, end: int) -> None:
        for label in range(len(self._schema.labels)):
            cells[label] = pack.read("labels", label, start, end)
        for name, place in self._places.items():
            if name == _ROW:
                values = self._borders[chunk] + np.arange(start, end)
            else:
                values = pack.read(name, 0, start, end)
            if name == SEGMENT:
                numbers = [self._segments[text] for text in self._chunks[chunk].notes[SEGMENT]]
                values = np.array(numbers, np.int32)[values]
            cells[place] = values.view(np.int32).reshape(end - start, -1).T

    def labels(self, cells: Array) -> dict[str, pa.Array]:
        is_lone, pairs = not self._schema.logits_shape, enumerate(self._schema.label_columns)
        return {
            name: pa.array(cells[i], mask=None if is_lone else cells[i] == MISSING_LABEL)
            for i, name in pairs
        }

    def others(self, cells: Array, with_kept: bool) -> dict[str, pa.Array]:
        found = {
            name: cells[place].T.copy().view(_CELLS[name])[:, 0]
            for name, place in self._places.items()
        }
        columns = {name: pa.array(found[name]) for name in self._schema.metric_columns}
        if with_kept and self._schema.kept:
            kept = pa.concat_tables(self._kept(found[_ROW])).columns
            columns.update(zip(self._schema.kept_columns, kept, strict=True))
        return columns

    def _kept(self, rows: Array) -> Iterator[pa.Table]:
        """The rows are in rising order."""
        chunks, starts = np.unique(self._borders.searchsorted(rows, "right") - 1, return_index=True)
        for chunk, own in zip(chunks.tolist(), np.split(rows, starts[1:]), strict=True):
            if self._kept_in_hand is None or self._kept_in_hand[0] != chunk:
                self._kept_in_hand = chunk, self._read_kept(self._chunks[chunk])
            yield self._kept_in_hand[1].take(own - self._borders[chunk])

    def _read_kept(self, chunk: Chunk) -> pa.Table:
        with Pack(chunk.path) as pack:
            table = pa.ipc.open_stream(pa.py_buffer(pack.read("kept"))).read_all()
        pairs = zip(table.schema, self._kept_as_text, strict=True)
        try:
            return table.cast(pa.schema(f.with_type(pa.string()) if to else f for f, to in pairs))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InputError(
                f"{chunk.layout.path}: a column in --keep has another type than in other files "
                f"({error}). Store it alike in all."
            ) from error


def count_labels(path: Path, columns: Sequence[str]) -> Array:
    """[labels, 2]: the positives in a stored part, and the rows that have the label."""
    with ParquetReader(path) as file:
        table = file.read(list(columns))
    return np.array([(pc.sum(own).as_py() or 0, len(own) - own.null_count) for own in table])
