"""A block's raw columns, of text or of any Arrow type, as numbers, values and lists."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcrec.arrays import Array
from hpcrec.data.config import MAX_BAG_SIZE
from hpcrec.data.raw.arrow_types import with_common_spelling
from hpcrec.data.raw.pieces import Column, RawBlock, cell_of
from hpcrec.data.raw.rules import LATEST_RULES, ValueKind
from hpcrec.data.raw.text.cells import Cells, Spelling, as_hex, lowered
from hpcrec.data.raw.text.lists import split_lists
from hpcrec.data.raw.text.values import respelled
from hpcrec.errors import InputError
from hpcrec.schema import MISSING_LABEL

_LARGEST = float(np.finfo(np.float32).max)
_EXACT_FLOATS = {16: 1 << 11, 32: 1 << 24, 64: 1 << 53}
_BOOLEANS, _ANSWERS = ("false", "true", "f", "t"), ("no", "yes", "n", "y")  # 0 and 1 in turn.


class ClassFault(str):
    """A fault of a whole kind of rows, such as those of one label. Skipping them is no cure."""


class RawLists(NamedTuple):
    values: Cells
    sizes: Array

    def take(self, rows: Array) -> "RawLists":
        kept = np.isin(np.arange(len(self.sizes)), rows)
        return RawLists(self.values.take(np.repeat(kept, self.sizes)), self.sizes[rows])


class BlockReader:
    """Reads columns by their index in the block, and notes the first fault of each line."""

    def __init__(
        self,
        block: RawBlock,
        names: list[str],
        spelling: Spelling,
        *,
        kinds: Sequence[ValueKind] | None = None,
        lower_case: bool = False,
        hexadecimal: bool = False,
    ) -> None:
        """Without the columns' `kinds`, values are read by the first rules.

        With `hexadecimal`, integer values are 32-bit hashes, as NVTabular converts them.
        """
        self.faults, self._kinds = dict(block.faults), kinds
        self._block, self._names, self._spelling = block, names, spelling
        self._lower_case, self._hexadecimal = lower_case, hexadecimal
        self._lowered: tuple[Array, Array] | None = None

    def good_rows(self) -> Array | None:
        """None if all are."""
        if not self.faults:
            return None
        return np.flatnonzero(~np.isin(self._block.row_lines, list(self.faults)))

    def refuse(
        self, index: int, rows: Array, problem: str | Callable[[str], str], is_class: bool = False
    ) -> None:
        """The problem follows "NAME is 'CELL'", and may depend on the cell."""
        column = self._column(index)
        for row in rows.tolist():
            text = column.text(row) if isinstance(column, Cells) else str(cell_of(column, row))
            rest = problem if isinstance(problem, str) else problem(text)
            fault = f"{self._names[index]} is {text[:40]!r}{rest}"
            fault = ClassFault(fault) if is_class else fault
            self.faults.setdefault(int(self._block.row_lines[row]), fault)

    def labels(self, index: int, may_miss: bool = False, negatives: Sequence[int] = (0,)) -> Array:
        """0 or 1, or with `may_miss` also MISSING_LABEL."""
        labels = self.label_numbers(index)
        missing = may_miss and np.isnan(self._spelling.without_sentinels(labels))
        is_negative = (labels == negatives[0]) | (labels == negatives[-1])
        wrong = np.flatnonzero(~(is_negative | (labels == 1) | missing))
        is_class = int(np.count_nonzero(~np.isnan(labels[wrong]))) > 1
        self.refuse(index, wrong, partial(_not_a_label, negatives[-1], is_class), is_class)
        return np.where(missing, MISSING_LABEL, labels == 1).astype(np.int8)

    def label_numbers(self, index: int) -> Array:
        """NaN where missing, and infinite where a cell is no number and no word for one."""
        return self._numbers(index, _BOOLEANS + _ANSWERS * (self._kinds is not None))

    def unchanged(self, index: int) -> pa.Array:
        """As the file has it. An empty cell of text is null."""
        column = self._column(index)
        if isinstance(column, Cells):
            column = pc.if_else(column.starts < column.ends, column.to_arrow(), None)
        return column.cast(pa.string()) if pa.types.is_large_string(column.type) else column

    def numbers(self, index: int, whole: bool = False) -> Array:
        """NaN where missing."""
        is_float32 = getattr(self._block.columns[index], "type", None) == pa.float32()
        numbers = self._spelling.without_sentinels(self._numbers(index), is_float32)
        wrong = np.abs(numbers) > _LARGEST
        if whole:
            wrong |= numbers > np.floor(numbers)
        if wrong.any():
            self.refuse(index, np.flatnonzero(wrong), _NOT_WHOLE if whole else _not_a_number)
        return numbers

    def values(self, index: int) -> Cells:
        """Empty where missing."""
        column = self._column(index)
        if not isinstance(column, Cells) and pa.types.is_nested(column.type):
            is_list = pa.types.is_list(column.type)
            fix = "Name a column of lists in --multi-hot" if is_list else "Store it as text"
            raise self._wrong_type(index, f"one value in a row. {fix}")
        return self._values(index, column, None)

    def bags(
        self, index: int, separator: str | None, most: int | None, last: bool = False
    ) -> RawLists:
        """Without missing values, and with at most the `most` first or `last` ones."""
        column, rows = self._column(index), len(self._block.row_lines)
        if isinstance(column, Cells) or not pa.types.is_nested(column.type):
            column = self._lists(index, self._text(index, column, None), separator)
        elif not hasattr(column.type, "value_type") or pa.types.is_map(column.type):
            raise self._wrong_type(index, "lists")
        owners = np.repeat(np.arange(rows), pc.list_value_length(column).fill_null(0).to_numpy())
        values = self._values(index, column.flatten(), owners)
        kept = np.flatnonzero(values.starts < values.ends)
        sizes = np.bincount(owners[kept], minlength=rows)
        if most is None:
            problem = f", over the limit of {MAX_BAG_SIZE:,} values. Cut it with --max-bag-size."
            self.refuse(index, np.flatnonzero(sizes > MAX_BAG_SIZE), problem)
            return RawLists(values.take(kept), sizes)
        places = np.arange(len(kept)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        places = np.repeat(sizes - 1, sizes) - places if last else places
        return RawLists(values.take(kept[places < most]), np.minimum(sizes, most))

    def _column(self, index: int) -> Column:
        column = self._block.columns[index]
        assert column is not None
        return column

    def _lists(self, index: int, cells: Cells, separator: str | None) -> pa.Array:
        lists, unclear, first_uses = split_lists(
            cells.to_arrow(), separator, 1 if self._kinds is None else LATEST_RULES
        )
        if len(first_uses) > 1:
            # No bad row, since which rows meet in a block depends on --memory.
            one, other = sorted(first_uses)[:2]
            raise InputError(
                f"{self._block.where(int(self._block.row_lines[other]))}: {self._names[index]} is "
                f"{cells.text(other)[:40]!r}, and in an earlier row {cells.text(one)[:40]!r}"
                f"{_SAY_SEPARATOR}"
            )
        self.refuse(index, unclear, _SAY_SEPARATOR, is_class=len(unclear) > 1)
        return lists

    def _numbers(self, index: int, words: Sequence[str] = _BOOLEANS) -> Array:
        column = self._column(index)
        if not isinstance(column, Cells):
            kind = column.type
            if pa.types.is_nested(kind) or pa.types.is_temporal(kind):
                raise self._wrong_type(index, "numbers")
            if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
                return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            column = self._text(index, column, None)
        numbers = self._spelling.numbers(column)
        if len(odd := np.flatnonzero(np.isinf(numbers))):
            texts = pc.ascii_lower(column.take(odd).to_arrow())
            found = pc.index_in(texts, pa.array(words, texts.type)).fill_null(-1).to_numpy()
            numbers[odd] = np.where(found < 0, np.inf, found % 2)
        return numbers

    def _values(self, index: int, column: Column, owners: Array | None) -> Cells:
        cells, mangled = self._spelling.values(self._text(index, column, owners))
        if self._kinds is not None:
            in_list, comma = owners is not None, self._spelling.decimal_comma
            kind = self._kinds[index]._replace(in_list=in_list, decimal_comma=comma)
            cells, mangled = respelled(cells, kind)
        if len(mangled):
            rows = mangled if owners is None else owners[mangled]
            self.refuse(index, rows, _rounded_id, is_class=len(rows) > 1)
        if not self._lower_case:
            return cells
        if self._lowered is None or self._lowered[0] is not cells.data:
            self._lowered = cells.data, lowered(cells.data)
        return cells._replace(data=self._lowered[1])

    def _text(self, index: int, column: Column, owners: Array | None) -> Cells:
        if isinstance(column, Cells):
            return column
        if self._hexadecimal and (
            pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        ):
            if pa.types.is_floating(column.type):
                numbers, _ = self._whole_floats(index, column, owners)
                self.refuse(index, np.flatnonzero(numbers > np.floor(numbers)), ", not a hash.")
            return Cells.of(_as_hashes(column))
        try:
            if pa.types.is_floating(column.type):
                return Cells.of(self._floats_as_text(index, column, owners))
            column = column if self._kinds is None else with_common_spelling(column)
            text = column.cast(pa.large_string())
            text.validate(full=True)  # Parquet's reader takes any bytes for a string.
            return Cells.of(pc.ascii_trim(text, " "))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise self._wrong_type(index, "UTF-8 text or whole numbers") from error

    def _whole_floats(
        self, index: int, column: pa.Array, owners: Array | None
    ) -> tuple[Array, Array]:
        """The numbers, and which are exact whole ones."""
        numbers = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
        large = np.abs(numbers) > _EXACT_FLOATS[column.type.bit_width]
        problem = ": as a float, an id this large has lost digits. Store it as an integer or text."
        self.refuse(index, np.flatnonzero(large) if owners is None else owners[large], problem)
        return numbers, (numbers == np.floor(numbers)) & ~large

    def _floats_as_text(self, index: int, column: pa.Array, owners: Array | None) -> pa.Array:
        """pandas stores whole numbers as floats once one is missing."""
        numbers, whole = self._whole_floats(index, column, owners)
        integers = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.large_string())
        if column.type == pa.float16() and self._kinds is not None:  # Arrow adds digits to these.
            column = pa.array(numbers.astype(np.float16).astype(str))
        others = pc.if_else(np.isnan(numbers), None, column.cast(pa.large_string()))
        return pc.if_else(whole, integers, others)

    def _wrong_type(self, index: int, wanted: str) -> InputError:
        return InputError(
            f"{self._block.where(0)}: {self._names[index]} holds {self._column(index).type}, "  # type: ignore[union-attr]
            f"not {wanted}."
        )


_SAY_SEPARATOR = ". Say in --list-separator what separates its values."
_NOT_WHOLE = (
    ", not a whole number. Write it as 1382 or 1382.0, without thousands separators; 1382,0 needs "
    "--decimal-comma. If the log is already encoded, give it to `hpcrec train --dataset-dir`."
)


def _not_a_label(negative: int, is_class: bool, text: str) -> str:
    has_others = is_class or re.search(r"[^\d\s.,+-]", text)
    advice = " If the labels are other values, give --label COLUMN=POSITIVE_VALUE."
    return f", not {negative} or 1. Mend or remove the row.{advice if has_others else ''}"


def _rounded_id(text: str) -> str:
    if "E+" in text:
        return ": a spreadsheet has turned an id into a number. Use the original log."
    return (
        ": an id that was written as a float, and may have lost digits. Write the column as "
        "integers or as text; in R, set options(scipen = 999)."
    )


def _not_a_number(text: str) -> str:
    if re.fullmatch(r"[+-]?\d*,\d+", text):
        return ". Give --decimal-comma if that is a decimal comma, or remove thousands separators."
    if re.fullmatch(r"[+-]?\d{0,30}\.\d+", text):
        return (
            ", but numbers are read with a decimal comma. If that is a decimal point, leave "
            "--decimal-comma out, or give --decimal-comma False to `predict`."
        )
    return (
        ", not a finite number. Write it without units and thousands separators, or name it in "
        "--missing-values."
    )


def _as_hashes(column: pa.Array) -> pa.Array:
    missing = pc.is_null(column, nan_is_null=True).to_numpy(zero_copy_only=False)
    numbers = column.cast(pa.int64(), safe=False).fill_null(0).to_numpy()
    wide = ~missing & ((numbers < -(1 << 31)) | (numbers >= 1 << 32))
    hashes = as_hex(numbers, missing)
    return pc.if_else(wide, pa.array(numbers).cast(pa.string()), hashes) if wide.any() else hashes
