"""A block of a click log as labels, numbers and values, with its faulty rows set aside."""

from dataclasses import dataclass

import numpy as np

from hpcrec.arrays import Array
from hpcrec.data.raw.columns import BlockReader, ClassFault, RawLists
from hpcrec.data.raw.fields import Fields
from hpcrec.data.raw.outcomes import OutcomeReader, Outcomes
from hpcrec.data.raw.pieces import RawBlock
from hpcrec.data.raw.text.cells import Cells, Spelling
from hpcrec.errors import InputError


@dataclass(frozen=True)
class RawRows:
    outcomes: Outcomes | None  # None if the log has no labels.
    dense: Array  # [features, rows], NaN where missing
    categorical: list[Cells]  # Empty where missing
    multi_hot: list[RawLists]
    histories: list[RawLists]
    faults: dict[int, str]  # By line of the block

    @property
    def labels(self) -> Array | None:
        """The first label's."""
        return None if self.outcomes is None else self.outcomes.labels[0]

    def __len__(self) -> int:
        return self.dense.shape[1]


class RowReader:
    def __init__(self, fields: Fields, places: tuple[int | None, ...] | None = None) -> None:
        """`places` are the layout's, by which a log without a header has its columns named."""
        self._fields = fields
        self._spelling = Spelling(fields.missing_values, fields.decimal_comma)
        self._names = [fields.label if fields.more_labels else "the label", *fields.all_columns[1:]]
        for i, place in enumerate((places or ())[: len(self._names)]):
            self._names[i] += "" if place is None else f" (column {place + 1})"
        read_as = [*fields.all_columns]  # A history holds its candidate's values.
        for i, table in enumerate(
            fields.history_tables, len(fields.columns) - len(fields.histories)
        ):
            read_as[i] = fields.tables[table]
        self._kinds = fields.kinds_of(read_as)
        self._outcomes = OutcomeReader(fields, self._reader_of)

    def read(self, block: RawBlock) -> RawRows:
        """The block starts with the fields' `all_columns`, or without a label their `columns`."""
        fields, public, reader = self._fields, self._fields.is_public, self._reader_of(block)
        indices = iter(range(1, len(fields.columns)))
        outcomes = None if block.columns[0] is None else self._outcomes.read(reader)
        dense = np.empty((len(fields.dense), len(block.row_lines)))
        for numbers in dense:
            numbers[:] = reader.numbers(next(indices), whole=public)
        categorical = [reader.values(next(indices)) for _ in fields.categorical]
        separator, most = fields.list_separator, fields.max_bag_size
        bags = [reader.bags(next(indices), separator, most) for _ in fields.multi_hot]
        histories = [reader.bags(i, separator, fields.history_length, last=True) for i in indices]
        if (good := reader.good_rows()) is not None:
            outcomes, dense = outcomes and outcomes.take(good), dense[:, good]
            categorical = [cells.take(good) for cells in categorical]
            bags, histories = ([one.take(good) for one in lists] for lists in (bags, histories))
            if outcomes and len(reader.faults) > 1 and len(np.unique(outcomes.labels[0])) < 2:
                reader.faults = {line: ClassFault(text) for line, text in reader.faults.items()}
        return RawRows(outcomes, dense, categorical, bags, histories, reader.faults)

    def _reader_of(self, block: RawBlock) -> BlockReader:
        return BlockReader(
            block,
            self._names,
            self._spelling,
            kinds=self._kinds,
            lower_case=self._fields.is_public or self._fields.ignore_case,
            hexadecimal=self._fields.source == "criteo",
        )


def refuse_faults(block: RawBlock, faults: dict[int, str], skip_advice: str = "") -> None:
    """Skipping is not advised where it would drop most rows, or a whole kind of them."""
    if faults:
        line, rows = min(faults), len(np.union1d(block.row_lines, list(faults)))
        is_class = any(isinstance(fault, ClassFault) for fault in faults.values())
        advice = "" if is_class or 2 * len(faults) > rows else skip_advice
        raise InputError(f"{block.where(line)}: {faults[line]}{advice}")
