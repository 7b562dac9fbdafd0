"""Raw files as lists of Python values, through the reader that `prepare` uses."""

import numpy as np

from hpcrec.comm.world import World
from hpcrec.data.raw.config import ColumnsConfig
from hpcrec.data.raw.fields import choose_fields
from hpcrec.data.raw.pieces import cut_into_pieces, read_piece
from hpcrec.data.raw.rows import RowReader, refuse_faults
from hpcrec.data.raw.text.layout import find_layouts

BLOCK_BYTES = 1 << 20


def text(rows, separator="\t", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def each_cell(rows, change, columns=range(99)):
    return [[change(c) if i in columns else c for i, c in enumerate(row)] for row in rows]


def parse(path, source, needs_label=True, **columns):
    fields, parsed = choose_fields(source, ColumnsConfig(**columns), [path]), []
    (layout,) = find_layouts([path], fields.finder(needs_label), [path], World.alone(), fields)
    reader = RowReader(fields, None if layout.header else layout.places)
    for piece in cut_into_pieces(layout, 2 * BLOCK_BYTES):
        for block in read_piece(piece, BLOCK_BYTES):
            rows = reader.read(block)
            refuse_faults(block, rows.faults)
            found = [] if rows.labels is None else [rows.labels.tolist()]
            found += [[None if np.isnan(x) else x for x in row] for row in rows.dense.tolist()]
            found += [[v or None for v in c.to_arrow().to_pylist()] for c in rows.categorical]
            for values, sizes in rows.multi_hot:
                flat = iter(values.to_arrow().to_pylist())
                found.append([[next(flat) for _ in range(size)] for size in sizes])
            parsed += map(list, zip(*found, strict=True))
    return parsed
