"""A table of pretrained vectors: a value, and then a list of numbers or a column for each."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from hpcrec.arrays import Array
from hpcrec.data.clicks.columns import is_list
from hpcrec.data.raw.columns import BlockReader
from hpcrec.data.raw.config import MISSING_VALUES
from hpcrec.data.raw.fields import Fields
from hpcrec.data.raw.pieces import cut_into_pieces, read_piece
from hpcrec.data.raw.rows import refuse_faults
from hpcrec.data.raw.text.cells import Cells, Spelling
from hpcrec.data.raw.text.layout import NUMBER, Found, Line, find_layout
from hpcrec.data.sessions.manifest import SessionFields
from hpcrec.errors import InputError

_BLOCK_BYTES = 1 << 22
_PANDAS_INDEX = "__index_level_0__"


@dataclass(frozen=True)
class _ByPosition:
    width: int

    def named(self, header: Line) -> None:
        return None

    def unnamed(self, head: list[Line]) -> Found:
        first, count = head[0], len(head[0].cells)
        places = list(range(count))
        if first.cells[-1] == _PANDAS_INDEX:  # It holds the values, unless a column does.
            places = [places[-1], *places[:-1]] if count == self.width + 1 else places[:-1]
        if len(places) - 1 not in (self.width, 1):
            raise InputError(
                f"{first.where}: {count} columns. Give one of values, and then {self.width} of "
                "numbers, as the table is that wide, or in Parquet one of lists."
            )
        numbered = first.cells[1:] == [str(i) for i in range(count - 1)]  # As pandas names them.
        is_header = numbered or not (first.separator and NUMBER.fullmatch(first.cells[1]))
        return Found(first, is_header, count, tuple(places), tuple(first.cells))


def read_vectors(
    path: Path, width: int, fields: Fields | SessionFields | None, column: str | None = None
) -> Iterator[tuple[Cells, Array]]:
    """Values are spelled as in this `column` of a log with these `fields`."""
    if (layout := find_layout(path, _ByPosition(width))) is None:
        raise InputError(f"{path} has no rows. Check that it was copied whole.")
    names = ["the value", *(f"number {i}" for i in range(1, len(layout.places)))]
    spelling = Spelling(fields.missing_values if fields else MISSING_VALUES, False)
    lower_case = bool(fields and fields.ignore_case) or (
        isinstance(fields, Fields) and fields.is_public
    )
    hexadecimal = fields is not None and fields.source == "criteo"
    kinds = fields.kinds_of([column or ""]) if fields else None
    for piece in cut_into_pieces(layout, 1 << 62):
        for block in read_piece(piece, _BLOCK_BYTES):
            reader = BlockReader(
                block, names, spelling, kinds=kinds, lower_case=lower_case, hexadecimal=hexadecimal
            )
            values, lists = reader.values(0), block.columns[1]
            if isinstance(lists, pa.Array) and is_list(lists.type):
                lengths = lists.value_lengths().fill_null(0).to_numpy()
                problem = f", whose vector does not have the table's {width} numbers."
                reader.refuse(0, np.flatnonzero(lengths != width), problem)
                rows = lists.flatten().to_numpy(zero_copy_only=False)
            elif len(names) != 1 + width:
                raise InputError(f"{path} has one number for each value. Give {width}.")
            else:
                rows = np.stack([reader.numbers(i) for i in range(1, len(names))], 1)
            refuse_faults(block, reader.faults)
            rows = rows.astype(np.float32).reshape(-1, width)
            problem = ", whose vector has gaps. Fill them, or remove the row."
            reader.refuse(0, np.flatnonzero(~np.isfinite(rows).all(1)), problem)
            refuse_faults(block, reader.faults)
            yield values, rows
