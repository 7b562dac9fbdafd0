"""A block of a click log as a model's numbers and ids, exactly as `prepare` would store them."""

import copy
import dataclasses
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcrec.arrays import Array
from hpcrec.batch import sample_dtype
from hpcrec.data.clicks.manifest import DenseFeature
from hpcrec.data.config import MAX_BAG_SIZE
from hpcrec.data.raw.columns import BlockReader
from hpcrec.data.raw.config import MISSING_VALUES
from hpcrec.data.raw.dense import scale, standardize
from hpcrec.data.raw.fields import Fields
from hpcrec.data.raw.own_tables import NameFinder
from hpcrec.data.raw.pieces import RawBlock
from hpcrec.data.raw.rows import RowReader
from hpcrec.data.raw.rules import ReadingRules
from hpcrec.data.raw.text.cells import Cells, Spelling
from hpcrec.data.raw.text.layout import Finder
from hpcrec.data.unseen_shares import Shares, UnseenValues
from hpcrec.data.vocabulary_index import VocabularyIndex
from hpcrec.inference.config import SpellingConfig
from hpcrec.inference.description import index_path
from hpcrec.inference.predict.input_checks import HeaderCheck, refuse_lost_text
from hpcrec.options import from_json
from hpcrec.schema import LABEL, NO_ID, Schema


@dataclass(frozen=True)
class Encoded:
    """A block's rows, without the faulty ones."""

    dense: Array  # [features, rows]
    ids: list[Array]  # Of each feature. Bags lie end to end.
    borders: list[Array | None]  # Of each feature's bags, if it has any.
    faults: dict[int, str]
    unseen: UnseenValues

    def __len__(self) -> int:
        return self.dense.shape[1]

    def samples(self, schema: Schema, start: int, end: int) -> tuple[Array, Schema]:
        """Also gives their schema, whose bags fit these rows and not those of training."""
        sizes = [None if b is None else np.diff(b[start : end + 1]) for b in self.borders]
        if schema.bag_sizes:
            bags = sizes[: len(schema.categorical)]
            longest = (1 if own is None else int(own.max(initial=1)) for own in bags)
            schema = dataclasses.replace(schema, bag_sizes=tuple(longest))
        ids = np.full((len(schema.id_tables), end - start), NO_ID)
        for feature, columns in enumerate(schema.id_columns):
            cells, own = ids[columns], self.ids[feature]
            if (borders := self.borders[feature]) is None or (size := sizes[feature]) is None:
                cells[0] = own[start:end]
            else:
                cells.T[np.arange(len(cells)) < size[:, None]] = own[borders[start] : borders[end]]
        samples = np.zeros(end - start, sample_dtype(schema))
        samples["dense"], samples["ids"] = self.dense[:, start:end].T, ids.T
        return samples, schema


class RawEncoder:
    def __init__(self, folder: Path, schema: Schema, encoding: dict[str, Any]) -> None:
        self.fields = from_json(Fields, encoding["reading"])
        self.finder: Finder = HeaderCheck(self.fields.finder(needs_label=False), self.fields)
        self.rules: ReadingRules = self.fields
        self.steps, self._is_hashed = encoding["dense_transform"], bool(encoding["hash_buckets"])
        self.scaling = [DenseFeature(**feature) for feature in encoding["dense"]]
        self._usual: Shares = encoding.get("unseen_in_validation", {})
        self.indexes = [
            VocabularyIndex(index_path(folder, name), encoding["hash_buckets"])
            for name in schema.categorical
        ]

    def spelled_as(self, spelling: SpellingConfig) -> Self:
        other = copy.copy(self)
        other.fields = spelling.applied_to(self.fields)
        return other

    def encode(self, block: RawBlock, places: tuple[int | None, ...] | None) -> Encoded:
        """`places` name the columns of a log without a header."""
        columns = _with_text_as_cells([None, *block.columns[1 : len(self.fields.columns)]])
        rows = _row_reader(self.fields, places).read(dataclasses.replace(block, columns=columns))
        first, hexadecimal = 1 + len(self.scaling), self.fields.source == "criteo"
        for table, name in enumerate(() if self._is_hashed else self.fields.categorical):
            refuse_lost_text(block, first + table, name, self.indexes[table], hexadecimal)
        lists, fields = [*rows.multi_hot, *rows.histories], self.fields
        indexes = [*self.indexes, *(self.indexes[table] for table in fields.history_tables)]
        values = [*rows.categorical, *(bags.values for bags in lists)]
        ids = list(map(VocabularyIndex.ids_of, indexes, values))
        unseen, tables = UnseenValues(), [*range(len(self.indexes)), *fields.history_tables]
        for i, name in enumerate((*fields.tables, *fields.histories)):
            usual = self._usual.get(fields.tables[tables[i]])
            unseen.note(name, values[i], ids[i], indexes[i], usual)
        return Encoded(
            standardize(scale(rows.dense, self.steps), self.scaling),
            ids,
            [*(None for _ in rows.categorical), *(_borders(b.sizes) for b in lists)],
            rows.faults,
            unseen,
        )


class IdReader:
    """For rows that are encoded already."""

    rules = ReadingRules()

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._names = [LABEL, *schema.dense, *schema.features]
        self.finder: Finder = NameFinder(tuple(self._names), LABEL, optional=(LABEL,))
        self._spelling = Spelling(MISSING_VALUES, decimal_comma=False)

    def encode(self, block: RawBlock, places: tuple[int | None, ...] | None) -> Encoded:
        schema, reader = self._schema, BlockReader(block, self._names, self._spelling)
        rows = np.arange(len(block.row_lines))
        dense = np.empty((len(schema.dense), len(rows)))
        for column, numbers in enumerate(dense, 1):
            numbers[:] = reader.numbers(column)
            reader.refuse(column, rows[np.isnan(numbers)], f", not a number. {_ENCODED}")
        found = []
        for feature, table in enumerate(schema.feature_tables):
            column, size = 1 + len(dense) + feature, schema.table_sizes[table]
            is_history = feature >= len(schema.categorical)
            if is_history:
                values, sizes = reader.bags(column, None, schema.history_length, last=True)
            elif schema.bag_sizes:
                values, sizes = reader.bags(column, None, MAX_BAG_SIZE + 1)
                problem = f", over the limit of {MAX_BAG_SIZE:,} ids. Cut the list."
                reader.refuse(column, rows[sizes > MAX_BAG_SIZE], problem)
            else:
                values, sizes = reader.values(column), np.ones_like(rows)
            ids, owners = self._spelling.numbers(values), np.repeat(rows, sizes)
            outside = ~((ids >= 0) & (ids < size) & (ids == np.floor(ids)))
            reader.refuse(column, owners[outside], f", not an id below {size}. {_ENCODED}")
            found.append((ids, owners, sizes if is_history or schema.bag_sizes else None))
        good = ~np.isin(block.row_lines, list(reader.faults))
        return Encoded(
            dense[:, good].astype(np.float32),
            [ids[good[owners]].astype(np.int64) for ids, owners, _ in found],
            [None if sizes is None else _borders(sizes[good]) for _, _, sizes in found],
            reader.faults,
            UnseenValues(),
        )


_ENCODED = "Here the model takes encoded rows, like those that it trained on."


# A request of a few rows would spend most of its time on what is set up for each column.
_row_reader = lru_cache(RowReader)


def _with_text_as_cells(columns: list[Any]) -> list[Any]:
    """Converts all of Arrow's columns of text at once, as `BlockReader` would one by one."""
    kinds = [getattr(column, "type", None) for column in columns]
    for kind in (pa.string(), pa.large_string()):
        places = [place for place, own in enumerate(kinds) if own is not None and own == kind]
        if not places:
            continue
        with suppress(pa.ArrowInvalid):  # The reader then says which column is no UTF-8.
            joined = pa.concat_arrays([columns[place] for place in places])
            joined.validate(full=True)
            cells, rows = Cells.of(pc.ascii_trim(joined, " ")), len(joined) // len(places)
            for number, place in enumerate(places):
                columns[place] = cells.take(slice(number * rows, (number + 1) * rows))
    return columns


def _borders(sizes: Array) -> Array:
    return np.append(0, np.cumsum(sizes))
