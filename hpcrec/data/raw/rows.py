"""A block of a click log as labels, numbers and values, with its faulty rows set aside."""

from dataclasses import dataclass

import numpy as np

from hpcrec.arrays import Array
from hpcrec.data.raw.columns import BlockReader, RawLists
from hpcrec.data.raw.fields import Fields
from hpcrec.data.raw.pieces import RawBlock
from hpcrec.data.raw.text.cells import Cells, Spelling
from hpcrec.errors import InputError


@dataclass(frozen=True)
class RawRows:
    labels: Array | None  # None if the log has none.
    dense: Array  # [features, rows], NaN where missing
    categorical: list[Cells]  # Empty where missing
    multi_hot: list[RawLists]
    faults: dict[int, str]  # By line of the block

    def __len__(self) -> int:
        return self.dense.shape[1]


class RowReader:
    def __init__(self, fields: Fields, places: tuple[int | None, ...] | None = None) -> None:
        """`places` are the layout's, by which a log without a header has its columns named."""
        self._fields = fields
        self._spelling = Spelling(fields.missing_values, fields.decimal_comma)
        self._names = ["the label", *fields.columns[1:]]
        for i, place in enumerate((places or ())[: len(self._names)]):
            self._names[i] += "" if place is None else f" (column {place + 1})"

    def read(self, block: RawBlock) -> RawRows:
        """The block starts with the fields' columns."""
        fields, public = self._fields, self._fields.is_public
        reader = BlockReader(
            block,
            self._names,
            self._spelling,
            lower_case=public or fields.ignore_case,
            hexadecimal=fields.source == "criteo",
        )
        indices = iter(range(1, len(fields.columns)))
        labels = None if block.columns[0] is None else reader.labels(0)
        dense = np.empty((len(fields.dense), len(block.row_lines)))
        for numbers in dense:
            numbers[:] = reader.numbers(next(indices), whole=public)
        categorical = [reader.values(next(indices)) for _ in fields.categorical]
        bags = [reader.bags(i, fields.list_separator, fields.max_bag_size) for i in indices]
        if (good := reader.good_rows()) is not None:
            labels, dense = None if labels is None else labels[good], dense[:, good]
            categorical = [cells.take(good) for cells in categorical]
            bags = [feature.take(good) for feature in bags]
        return RawRows(labels, dense, categorical, bags, reader.faults)


def refuse_faults(block: RawBlock, faults: dict[int, str], advice: str = "") -> None:
    if faults:
        line = min(faults)
        raise InputError(f"{block.where(line)}: {faults[line]}{advice}")
