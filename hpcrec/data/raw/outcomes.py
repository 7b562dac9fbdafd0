"""A row's cells that are no features: its labels, weight, group, segment and kept columns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcrec.arrays import Array
from hpcrec.data.raw.buckets import hashes_of
from hpcrec.data.raw.columns import BlockReader
from hpcrec.data.raw.fields import Fields
from hpcrec.data.raw.pieces import RawBlock
from hpcrec.errors import InputError
from hpcrec.schema import MISSING_LABEL

VALUES_SHOWN = 8


class Outcomes(NamedTuple):
    """Each part has an entry for each row, or is None if the log has no such column."""

    labels: Array  # [labels, rows] of 0, 1 or MISSING_LABEL
    weights: Array | None
    groups: Array | None
    segments: pa.Array | None
    kept: list[pa.Array]
    label_values: list[list[str]]  # A few of each text label's.

    def take(self, rows: Array) -> "Outcomes":
        weights, groups, segments = (None if one is None else one.take(rows) for one in self[1:4])
        kept = [column.take(rows) for column in self.kept]
        return Outcomes(self.labels[:, rows], weights, groups, segments, kept, self.label_values)


class OutcomeReader:
    def __init__(self, fields: Fields, reader_of: Callable[[RawBlock], BlockReader]) -> None:
        self._fields = fields
        self._positives = [_as_read(text, reader_of) if text else None for text in fields.positives]
        self._positives = self._positives or [None] * len(fields.labels)

    def read(self, reader: BlockReader) -> Outcomes:
        """The block has the fields' columns, and then their outcome columns."""
        fields = self._fields
        places = iter([0, *range(len(fields.columns), len(fields.all_columns))])
        # A row without its only label teaches nothing, and is more likely cut short.
        may_miss = len(fields.labels) > 1
        labels, values = zip(
            *(
                _text_labels(reader, next(places), positive, may_miss)
                if positive
                else (reader.labels(next(places), may_miss, fields.negative_labels), [])
                for positive in self._positives
            ),
            strict=True,
        )
        return Outcomes(
            np.stack(labels),
            _weights(reader, next(places)) if fields.weight else None,
            hashes_of(reader.values(next(places))) if fields.group else None,
            reader.values(next(places)).to_arrow() if fields.segment else None,
            [reader.unchanged(place) for place in places],
            list(values),
        )


def _as_read(positive: str, reader_of: Callable[[RawBlock], BlockReader]) -> str:
    """As a cell would be, so that 1.0 is 1 on both sides."""
    block = RawBlock.of([pa.array([positive])], 1, lambda _: "--label")
    if not (text := reader_of(block).values(0).text(0)):
        raise InputError(
            f"--label names {positive!r} as positive, and that word means a missing value. Give "
            "--missing-values without it."
        )
    return text


def _text_labels(
    reader: BlockReader, place: int, positive: str, may_miss: bool
) -> tuple[Array, list[str]]:
    encoded = pc.dictionary_encode(reader.values(place).to_arrow())
    values, codes = encoded.dictionary, encoded.indices.to_numpy()

    def rows_where(texts: pa.Array, text: str) -> Array:
        return pc.equal(texts, text).to_numpy(zero_copy_only=False)[codes]

    ones, missing = rows_where(values, positive), rows_where(values, "")
    # Files of one dataset differ so: UCI's Adult has >50K to train on, and >50K. to test on.
    near = rows_where(_loosely(values), _loosely(pa.array([positive]))[0].as_py())
    problem = f", nearly the positive value {positive!r}. Spell them alike, or see --ignore-case."
    reader.refuse(place, np.flatnonzero(near & ~ones & ~missing), problem, is_class=True)
    if not may_miss:
        reader.refuse(place, np.flatnonzero(missing), _is_missing, is_class=missing.sum() > 1)
    labels = np.where(missing, MISSING_LABEL, ones).astype(np.int8)
    return labels, [text[:40] for text in values[:VALUES_SHOWN].to_pylist() if text]


def _is_missing(text: str) -> str:
    fix = "give --missing-values without it" if text.strip() else "write any other value there"
    return f", which means missing. If it is a negative, {fix}. Or else remove the row."


def _loosely(texts: pa.Array) -> pa.Array:
    folded = pc.utf8_lower(pc.utf8_normalize(texts, "NFKD"))
    return pc.utf8_rtrim(pc.utf8_trim_whitespace(folded), ".")


def _weights(reader: BlockReader, place: int) -> Array:
    weights = reader.numbers(place)
    good = (weights >= 0) & (weights <= np.finfo(np.float32).max)
    reader.refuse(place, np.flatnonzero(~good), ", not a weight of 0 or more. Mend the row.")
    return np.where(good, weights, 0).astype(np.float32)
