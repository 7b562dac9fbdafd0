"""Which ranks hold which rows. It follows from the settings alone, and needs no job."""

import math
from collections.abc import Sequence

import numpy as np

from hpcrec.arrays import Array
from hpcrec.embedding.config import CacheConfig, Sharding
from hpcrec.embedding.keys import ID_BITS, owners_of
from hpcrec.embedding.table import Table
from hpcrec.errors import InputError


class Placement:
    """By row or by table a key has one owner. By column, every rank has a slice of its row.

    Replicated tables have no owners, and none of the sizes here count them.
    """

    def __init__(
        self, tables: Sequence[Table], sharding: Sharding, ranks: int, global_batch: int
    ) -> None:
        self.tables = tables
        self.ranks = ranks
        self.by_column = sharding == "column"
        parted = [table for table in tables if not table.replicated]
        self.widths = sorted({table.width for table in parted}, reverse=True)
        self._rows = np.array([sum(t.rows for t in parted if t.width == w) for w in self.widths])
        self._table_widths = np.array([0 if t.replicated else t.width for t in tables], np.int64)
        by_table = sharding == "table"
        self.table_owners = _balance(tables, ranks, global_batch / ranks) if by_table else None

    def check(self, optimizer: str) -> None:
        if self.by_column and optimizer == "rowwise-adagrad":
            raise InputError(
                "--sharding column splits each row over the ranks, but rowwise-adagrad needs whole "
                "rows. Give --optimizer adagrad, or --sharding row."
            )

    def owners(self, keys: Array) -> Array:
        """By column, these are the ranks that save the rows."""
        if self.table_owners is None:
            return owners_of(keys, self.ranks)
        return self.table_owners[keys >> ID_BITS]

    def keys_per_rank(self, keys: Array) -> Array:
        """How many of these keys each rank serves."""
        keys = keys[self._table_widths[keys >> ID_BITS] > 0]
        if self.by_column:
            return np.full(self.ranks, len(keys))
        return np.bincount(self.owners(keys), minlength=self.ranks)

    def held_width(self, width: int) -> int:
        """Slices are equal, so the last may be padded."""
        return math.ceil(width / self.ranks) if self.by_column else width

    def held_rows(self, width: int, rows: Array | None = None) -> Array:
        """Each rank's part of the tables of one width, or of so many `rows` of each table."""
        counts = np.array([table.rows for table in self.tables] if rows is None else rows, np.int64)
        counts *= self._table_widths == width
        if self.table_owners is not None:
            return np.bincount(self.table_owners, counts, self.ranks).astype(np.int64)
        if self.by_column:
            return np.full(self.ranks, counts.sum())
        shares: Array = (counts.sum() + np.arange(self.ranks)) // self.ranks
        return shares

    def slots(self, cache: CacheConfig) -> dict[int, Array]:
        """Each rank's, for each width. Widths and ranks get equal shares, if they have the rows."""
        totals = _share_out(cache.total_slots(sum(t.rows for t in self.tables)), self._rows)
        return {
            width: np.full(self.ranks, total)
            if self.by_column
            else _share_out(total, self.held_rows(width))
            for width, total in zip(self.widths, totals, strict=True)
        }

    def least_cache(self, needed: dict[int, int]) -> int:
        """The --cache-rows that give each rank so many slots of each width, or all of its rows."""
        held = (np.minimum(self.held_rows(width), slots) for width, slots in needed.items())
        share = max((own[0] if self.by_column else own.sum() for own in held), default=0)
        return int(np.minimum(self._rows, share).sum())


def _share_out(total: int, limits: Array) -> Array:
    shares = np.zeros(len(limits), np.int64)
    for done, taker in enumerate(np.argsort(limits, kind="stable")):
        shares[taker] = min(limits[taker], total // (len(limits) - done))
        total -= shares[taker]
    return shares


def _balance(tables: Sequence[Table], ranks: int, batch: float) -> Array:
    """Heaviest first, each table goes to the rank that has least of what it brings.

    All ranks must agree, so this keeps to arithmetic that rounds alike on every processor.
    """
    lookups = [_distinct(table.ids_per_sample * batch, table.rows) for table in tables]
    widths = [0 if table.replicated else table.width for table in tables]
    loads = np.array([lookups, [table.rows for table in tables]]) * widths
    loads /= [[math.fsum(load) or 1] for load in loads]
    held, owners = np.zeros((2, min(ranks, len(tables)))), np.empty(len(tables), np.int64)
    for table in np.argsort(-loads.max(0), kind="stable"):
        owners[table] = np.argmin(held[0] * loads[0, table] + held[1] * loads[1, table])
        held[:, owners[table]] += loads[:, table]
    return owners


def _distinct(ids: float, rows: int) -> float:
    """About how many keys so many ids hold: all of them at first, and never more than the rows."""
    return ids * rows / (ids + rows)
