"""The attributes of items, which join each click by its item, in `prepare` and in `predict`."""

import dataclasses
import json
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcrec.data.clicks.manifest import VOCABULARY
from hpcrec.data.clicks.parquet import open_parquet, reading
from hpcrec.data.raw.columns import BlockReader
from hpcrec.data.raw.dense import scale
from hpcrec.data.raw.own_tables import NameFinder, matching
from hpcrec.data.raw.pieces import RawBlock, cut_into_pieces, read_piece
from hpcrec.data.raw.rows import refuse_faults
from hpcrec.data.raw.text.cells import Spelling
from hpcrec.data.raw.text.layout import Line, find_layout
from hpcrec.data.raw.text.unpacking import unpacked
from hpcrec.data.sessions.features import Clicks
from hpcrec.data.sessions.manifest import ITEM, SessionFields
from hpcrec.errors import InputError
from hpcrec.storage.arrow_files import write_parquet
from hpcrec.storage.atomic import atomic_path

ITEM_FEATURES = f"{VOCABULARY}/item-features.parquet"  # No table's file has this name.
_MOST_COLUMNS, _BLOCK_BYTES = 256, 1 << 22


@dataclasses.dataclass(frozen=True)
class ItemFeatures:
    """The table has the items, then values as bytes, and then numbers that are scaled."""

    table: pa.Table

    @staticmethod
    def stored(folder: Path, fields: SessionFields) -> "ItemFeatures | None":
        """Those of a dataset or of an exported model."""
        if not (fields.item_categorical or fields.item_dense):
            return None
        with reading(path := folder / ITEM_FEATURES), open_parquet(path) as file:
            return ItemFeatures(file.read())

    def write(self, folder: Path) -> None:
        with atomic_path(folder / ITEM_FEATURES) as temporary:
            write_parquet(self.table, temporary)

    def knows_any(self, items: pa.Array) -> bool:
        return bool(pc.any(pc.is_in(self.table[0], items)).as_py())

    def added_to(self, clicks: Clicks) -> Clicks:
        """An item without a row has only missing values."""
        rows = pc.index_in(clicks.values[0], self.table[0].combine_chunks())
        values, dense = [*clicks.values], [clicks.dense]
        for column in (own.combine_chunks().take(rows) for own in self.table.columns[1:]):
            if pa.types.is_floating(column.type):
                dense.append(column.to_numpy(zero_copy_only=False))
            else:
                values.append(column.fill_null(b""))
        return clicks._replace(values=values, dense=np.vstack(dense))


def read_item_features(
    path: Path, fields: SessionFields, given: Collection[str]
) -> tuple[SessionFields, ItemFeatures]:
    """Takes the file's columns out of the `given` among `fields.categorical` and `fields.dense`.

    Unless `categorical` names some of them, all that are not `dense` are categorical.
    """
    if not path.is_file():
        raise InputError(f"--item-features {path} is no file. Check the path.")
    is_json = ".json" in map(str.lower, path.suffixes)
    names, blocks = _of_json(path) if is_json else _of_table(path, fields.item)
    named: dict[str, list[int]] = {"categorical": [], "dense": []}
    for role in named.keys() & given:
        found = {name: matching(name, names[1:], patterns=True) for name in getattr(fields, role)}
        named[role] = sorted({1 + place for places in found.values() for place in places})
        others: Any = tuple(name for name, places in found.items() if not places)
        fields = dataclasses.replace(fields, **{role: others})
    dense = named["dense"]
    categorical = [i for i in named["categorical"] or range(1, len(names)) if i not in dense]
    if not 0 < len(categorical) + len(dense) <= _MOST_COLUMNS:
        raise InputError(
            f"{path} has {len(categorical) + len(dense):,} attributes for an item, and each of 1 "
            f"to {_MOST_COLUMNS} becomes a feature. Choose some with --categorical and --dense."
        )
    table = pa.concat_tables(_read(block, names, categorical, dense, fields) for block in blocks)
    counts = pc.value_counts(table[0])
    for item in counts.field("values").filter(pc.greater(counts.field("counts"), 1))[:1]:
        raise InputError(f"{path} has the item {item.as_py().decode()!r} twice. Keep one row.")
    chosen = (tuple(names[place] for place in places) for places in (categorical, dense))
    fields = dataclasses.replace(fields, item_categorical=next(chosen), item_dense=next(chosen))
    return fields, ItemFeatures(table.combine_chunks())


def _read(
    block: RawBlock,
    names: list[str],
    categorical: list[int],
    dense: list[int],
    fields: SessionFields,
) -> pa.Table:
    spelling = Spelling(fields.missing_values, fields.decimal_comma)
    kinds = fields.kinds_of([fields.item, *names[1:]])
    reader = BlockReader(block, names, spelling, kinds=kinds, lower_case=fields.ignore_case)
    cells = [reader.values(place) for place in (0, *categorical)]
    missing = np.flatnonzero(cells[0].starts == cells[0].ends)
    reader.refuse(0, missing, ", which means missing. Mend or remove the row.")
    numbers = [scale(reader.numbers(place), fields.dense_transform) for place in dense]
    refuse_faults(block, reader.faults)
    columns = [*(own.to_arrow().view(pa.large_binary()) for own in cells), *numbers]
    return pa.table(columns, [names[place] for place in (0, *categorical, *dense)])


@dataclasses.dataclass(frozen=True)
class _ItemFirst(NameFinder):
    """Finds the column of the items, and then all others that have a name."""

    def named(self, header: Line) -> tuple[int | None, ...] | None:
        for name in (*self.wanted, "item", ITEM):
            if found := NameFinder((name,)).named(header):
                others = (i for i, cell in enumerate(header.cells) if cell and i not in found)
                return (*found, *others)
        return None


def _of_table(path: Path, item: str) -> tuple[list[str], Iterable[RawBlock]]:
    if (layout := find_layout(path, _ItemFirst((item,)))) is None:
        raise InputError(f"{path} has no rows. Check that it was copied whole.")
    names = [layout.names[place] for place in layout.places if place is not None]
    pieces = cut_into_pieces(layout, 1 << 62)
    return names, (block for piece in pieces for block in read_piece(piece, _BLOCK_BYTES))


def _of_json(path: Path) -> tuple[list[str], Iterable[RawBlock]]:
    """A list is spread over the columns NAME_1, NAME_2 and so on."""
    advice = 'Give one object, such as {"17": [3, 8]} or {"17": {"brand": "a"}}, or a table.'
    try:
        with path.open("rb") as file:
            text = b"".join(stream.read() for stream in unpacked(file, path))
        content = json.loads(text, parse_int=str, parse_float=str, parse_constant=str)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as JSON ({error}). {advice}") from error
    if not (isinstance(content, dict) and content):
        raise InputError(f"{path} does not map items to their attributes. {advice}")
    items, columns = list(content), dict[str, dict[int, str]]()
    for row, attributes in enumerate(content.values()):
        named = attributes if isinstance(attributes, dict) else {"attribute": attributes}
        for name, given in named.items():
            for number, value in enumerate(given if isinstance(given, list) else [given], 1):
                if isinstance(value, dict | list):
                    raise InputError(f"{path}, item {items[row]}: {name} is nested. {advice}")
                if value is not None:
                    column = f"{name}_{number}" if isinstance(given, list) else name
                    columns.setdefault(column, {})[row] = str(value)

    def blocks() -> Iterable[RawBlock]:
        cells = [items, *([*map(own.get, range(len(items)))] for own in columns.values())]
        arrays = [pa.array(own, pa.string()) for own in cells]
        yield RawBlock.of(arrays, len(items), lambda row: f"{path}, item {items[row]}")

    return [ITEM, *columns], blocks()
