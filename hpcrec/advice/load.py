"""Each rank's part of the tables, and of a step's lookups."""

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.config import Optimizer, RowLayout
from hpcrec.embedding.placement import Placement

_MOST_RANKS_SHOWN = 32


def load_lines(placement: Placement, keys_per_step: Array, optimizer: Optimizer) -> list[str]:
    """Takes the distinct keys that a step has of each table."""
    rows, size, keys, served = np.zeros((4, placement.ranks))
    for width in placement.widths:
        layout = RowLayout(placement.held_width(width), optimizer)
        held, asked = placement.held_rows(width), placement.held_rows(width, keys_per_step)
        rows += held
        size += 4.0 * layout.columns * held
        keys += asked
        served += 4.0 * layout.width * asked
    replicated, lines = np.array([table.replicated for table in placement.tables], np.bool_), []
    if copied := sum(table.rows for table in placement.tables if table.replicated):
        lines.append(f"  Every rank: {copied:,} rows in {replicated.sum()} replicated tables")
    for rank in np.sort(np.argsort(-served, kind="stable")[:_MOST_RANKS_SHOWN]):
        lines.append(
            f"  Rank {rank}: {rows[rank]:,.0f} rows ({size[rank] / 1e9:,.3f} GB), "
            f"{keys[rank]:,.0f} keys a step ({served[rank] / 1e6:,.2f} MB)"
        )
        if placement.table_owners is not None:
            own = np.flatnonzero((placement.table_owners == rank) & ~replicated)
            lines[-1] += f", tables {','.join(map(str, own))}" if len(own) else ", no table"
    if placement.ranks > _MOST_RANKS_SHOWN:
        lines.append(f"  and {placement.ranks - _MOST_RANKS_SHOWN:,} ranks that are no busier")
    if served.any():
        lines.append(
            f"  Highest against the mean: {size.max() / size.mean():.2f} x in bytes, "
            f"{served.max() / served.mean():.2f} x in lookups"
        )
    return lines
