"""A chunk of a click log: its rows, with values as codes into the chunk's own sorted values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hpcrec.arrays import Array
from hpcrec.data.raw.buckets import bucket_names
from hpcrec.data.raw.dense import scale
from hpcrec.data.raw.fields import Fields
from hpcrec.data.raw.outcomes import Outcomes
from hpcrec.data.raw.pieces import RawBlock
from hpcrec.data.raw.rows import RowReader
from hpcrec.data.raw.text.cells import Cells
from hpcrec.data.raw.text.layout import Layout
from hpcrec.jit import kernel
from hpcrec.prepare.clicks.outcomes import nbytes_of, write_outcomes
from hpcrec.prepare.moments import Moments
from hpcrec.prepare.pack import Pack, PackWriter, narrowed
from hpcrec.prepare.parsing import Chunk
from hpcrec.prepare.vocabulary.interner import Interner
from hpcrec.prepare.vocabulary.sorting import sorted_distinct


@dataclass(frozen=True)
class Encoding:
    """All that decides how a raw row becomes a stored one, but for what the rows teach."""

    fields: Fields
    dense_steps: list[str]
    hash_buckets: int | None
    freq_threshold: int
    max_size: int | None


class ClickCollector:
    def __init__(self, encoding: Encoding, layout: Layout) -> None:
        self._encoding, fields = encoding, encoding.fields
        self._reader = RowReader(fields, None if layout.header else layout.places)
        self._interners = [Interner() for _ in fields.tables]
        self._outcomes: list[Outcomes] = []
        self._dense: list[Array] = []
        self._codes: list[list[Array]] = [[] for _ in fields.tables]
        self._bag_sizes: list[list[Array]] = [[] for _ in fields.multi_hot]
        # A history's values are numbered and counted along with its candidate's.
        self._history_codes: list[list[Array]] = [[] for _ in fields.histories]
        self._history_sizes: list[list[Array]] = [[] for _ in fields.histories]
        self._row_bytes = 0

    @property
    def nbytes(self) -> int:
        return self._row_bytes + sum(interner.nbytes for interner in self._interners)

    @property
    def is_empty(self) -> bool:
        return not self._outcomes

    def add(self, block: RawBlock) -> dict[int, str]:
        rows = self._reader.read(block)
        assert rows.outcomes is not None
        self._outcomes.append(rows.outcomes)
        self._row_bytes += nbytes_of(rows.outcomes)
        shared = zip(self._encoding.fields.history_tables, rows.histories, strict=True)
        values = [*rows.categorical, *(bags.values for bags in rows.multi_hot)]
        arrays = [
            scale(rows.dense, self._encoding.dense_steps),
            *map(Interner.encode, self._interners, values),
            *(self._interners[table].encode(lists.values) for table, lists in shared),
            *(lists.sizes for lists in (*rows.multi_hot, *rows.histories)),
        ]
        codes, sizes = self._codes + self._history_codes, self._bag_sizes + self._history_sizes
        for held, array in zip((self._dense, *codes, *sizes), arrays, strict=True):
            held.append(array)
            self._row_bytes += array.nbytes + 128
        return rows.faults

    def write(self, pack: PackWriter) -> tuple[int, Any]:
        fields, rows = self._encoding.fields, sum(block.shape[1] for block in self._dense)
        notes = _empty_notes() | write_outcomes(self._outcomes, fields, pack)
        histories = [np.concatenate(self._history_codes.pop(0)) for _ in fields.histories]
        notes["history_values"] = [(0, 0)] * len(histories)  # All, and those that are candidates.
        for feature in range(len(fields.dense)):
            pack.add("dense", numbers := np.concatenate([block[feature] for block in self._dense]))
            notes["moments"].append(Moments.of(numbers))
        tallies = []
        for table in range(len(fields.tables)):
            values = self._interners.pop(0).values()
            if buckets := self._encoding.hash_buckets:
                values = bucket_names(Cells.of(values), buckets).cast(values.type)
            values, places = sorted_distinct(values)
            codes = np.concatenate(self._codes.pop(0))
            counts = _renumber_and_count(codes, places, len(values))
            is_candidate = counts > 0
            for history in (i for i, own in enumerate(fields.history_tables) if own == table):
                uses = _renumber_and_count(histories[history], places, len(values))
                notes["history_values"][history] = int(uses.sum()), int(uses[is_candidate].sum())
                counts += uses
            pack.add("codes", narrowed(codes, len(values)))
            tallies.append((values, narrowed(counts)))
            notes["values"].append((len(values), values.nbytes))
        for sizes in map(np.concatenate, self._bag_sizes):
            pack.add("bag ends", np.cumsum(np.concatenate([[0], sizes])))
            notes["longest_bags"].append(int(sizes.max(initial=0)))
            notes["empty_bags"].append(int((sizes == 0).sum()))
            notes["bag_values"] += int(sizes.sum())
        for codes, blocks in zip(histories, self._history_sizes, strict=True):
            pack.add("history codes", codes)
            pack.add("history ends", np.cumsum(np.concatenate([[0], *blocks])))
            notes["bag_values"] += len(codes)
        notes["history_tables"], notes["row_bytes"] = fields.history_tables, pack.nbytes
        for values, counts in tallies:  # Last, so that the rows can be read ahead without them.
            pack.add_strings("values", values)
            pack.add("counts", counts)
        return rows, notes


@kernel
def _renumber_and_count(codes: Array, places: Array, distinct: int) -> Array:
    counts = np.zeros(distinct, np.uint32)
    for row in range(len(codes)):
        codes[row] = place = places[np.uint32(codes[row])]
        counts[np.uint32(place)] += 1
    return counts


def history_warnings(chunks: Sequence[Chunk], fields: Fields) -> Iterator[str]:
    """A history that is spelled unlike its candidate trains well enough to go unnoticed."""
    for history, name in enumerate(fields.histories):
        values, shared = np.sum([chunk.notes["history_values"][history] for chunk in chunks], 0)
        candidate = fields.tables[fields.history_tables[history]]
        if not values:
            yield f"The history {name} is empty in every row. Check that column."
        elif not shared:
            yield (
                f"The history {name} has no value in common with {candidate}. Check that it lists "
                "such values, spelled alike, and that --list-separator splits it."
            )


def tally_head(chunk: Path, rows: int, notes: Any, tally: PackWriter) -> None:
    """For the chunk in which the training rows end: the same counts, of its first rows only."""
    head = _empty_notes()
    with Pack(chunk) as pack:
        for feature in range(pack.count("dense")):
            head["moments"].append(Moments.of(pack.read("dense", feature, 0, rows)))
        for table, (distinct, _) in enumerate(notes["values"]):
            codes, sizes = read_codes(pack, table, 0, rows)
            shared = (i for i, own in enumerate(notes["history_tables"]) if own == table)
            codes = np.concatenate([codes, *(read_history(pack, i, 0, rows)[0] for i in shared)])
            tally.add("counts", np.bincount(codes.astype(np.int64), minlength=distinct))
            head["empty_bags"] += [] if sizes is None else [int((sizes == 0).sum())]
    tally.add_json("notes", head)


def read_codes(pack: Pack, table: int, start: int, end: int) -> tuple[Array, Array | None]:
    """Of these rows; for a multi-hot feature also the size of each bag."""
    if (bag := table - pack.count("codes") + pack.count("bag ends")) < 0:
        return pack.read("codes", table, start, end), None
    ends = pack.read("bag ends", bag, start, end + 1)
    return pack.read("codes", table, ends[0], ends[-1]), np.diff(ends)


def read_history(pack: Pack, history: int, start: int, end: int) -> tuple[Array, Array]:
    ends = pack.read("history ends", history, start, end + 1)
    return pack.read("history codes", history, ends[0], ends[-1]), np.diff(ends)


def _empty_notes() -> dict[str, Any]:
    return {"moments": [], "values": [], "longest_bags": [], "empty_bags": [], "bag_values": 0}
