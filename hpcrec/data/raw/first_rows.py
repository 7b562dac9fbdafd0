"""What the first rows of some logs show about their columns. `ReadingRules` keeps the answers."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from string import punctuation

import numpy as np
import pyarrow as pa

from hpcrec.data.config import MAX_BAG_SIZE
from hpcrec.data.raw.columns import BlockReader, RawLists
from hpcrec.data.raw.pieces import RawBlock, cut_into_pieces, read_piece
from hpcrec.data.raw.rules import ReadingRules, ValueKind
from hpcrec.data.raw.text.cells import Cells, Spelling
from hpcrec.data.raw.text.dates import tell_day_first
from hpcrec.data.raw.text.layout import Finder, find_layout
from hpcrec.data.raw.text.values import FALSE_WORDS, TRUE_WORDS
from hpcrec.errors import InputError

_MOST_FILES, _BLOCK_BYTES, _MOST_VALUES = 8, 1 << 18, 1000
_PLAIN = re.compile(r"-?(?:0|[1-9]\d*)(?:\.(\d+))?", re.ASCII)
_READR = re.compile(r"-?[1-9]\d*(\.\d+)?e-?\d\d?", re.ASCII)


class FirstRows:
    """Of a few files, spread over the input. `names` are the columns that the finder finds."""

    def __init__(
        self,
        paths: Sequence[Path],
        finder: Finder,
        names: Sequence[str],
        rules: ReadingRules,
        spelling: Spelling,
    ) -> None:
        self._names, self.blocks = names, list[RawBlock]()
        for path in paths[:: -(-len(paths) // _MOST_FILES)]:
            layout = find_layout(path, finder, rules)
            for piece in cut_into_pieces(layout, 1 << 62) if layout else ():
                self.blocks += filter(None, [next(read_piece(piece, _BLOCK_BYTES), None)])
        kinds = [ValueKind(is_name=name in rules.names) for name in names]
        self._readers = [
            BlockReader(block, list(names), spelling, kinds=kinds) for block in self.blocks
        ]

    def kinds(
        self, single: Iterable[int], lists: Iterable[int] = (), separator: str | None = None
    ) -> dict[str, tuple[str, ...]]:
        """`boolean_columns` and `number_columns`, among these columns."""
        pairs = [*zip(self.blocks, self._readers, strict=True)]
        booleans, numbers = [], []
        for index, is_list in [*((i, False) for i in single), *((i, True) for i in lists)]:
            shown = []
            for block, reader in (pair for pair in pairs if pair[0].columns[index] is not None):
                if is_list:
                    bags = reader.bags(index, separator, MAX_BAG_SIZE)
                    if separator is None and isinstance(cells := block.columns[index], Cells):
                        _refuse_unsplit(bags, block, self._names[index])
                        _refuse_ranges(cells, block, self._names[index])
                if values := _distinct(bags.values if is_list else reader.values(index)):
                    is_typed = _holds_fractions(getattr(block.columns[index], "type", None))
                    shown.append((set(values), is_typed or _are_numbers(values)))
            if _are_booleans({value for values, _ in shown for value in values}):
                booleans.append(self._names[index])
            elif shown and all(are_numbers for _, are_numbers in shown):
                numbers.append(self._names[index])
        return {"boolean_columns": tuple(booleans), "number_columns": tuple(numbers)}

    def negative_labels(self, indices: Iterable[int]) -> tuple[int, ...]:
        """Beside 0, a -1 more likely means unknown, and is left to be refused."""
        found = set()
        for labels in (reader.label_numbers(i) for i in indices for reader in self._readers):
            found |= {0} if (labels == 0).any() else {-1} if (labels == -1).any() else set()
        return tuple(sorted(found)) or (0,)

    def day_first(self, index: int) -> bool | None:
        columns = (block.columns[index] for block in self.blocks)
        texts = (
            one if isinstance(one, Cells) else Cells.of(one)
            for one in columns
            if isinstance(one, Cells) or (one and one.type in (pa.string(), pa.large_string()))
        )
        return tell_day_first(text for cells in texts for text in _distinct(cells, most=None))


def _distinct(cells: Cells, most: int | None = _MOST_VALUES) -> list[str]:
    values = cells.to_arrow().view(pa.large_binary()).unique()[:most].to_pylist()
    return [value.decode(errors="replace") for value in values if value]


def _holds_fractions(kind: pa.DataType | None) -> bool:
    kind = getattr(kind, "value_type", kind)
    return kind is not None and (pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _are_booleans(values: set[str]) -> bool:
    """A letter alone, or beside a digit, may be any other code."""
    if values & {"true", "false"}:
        return values <= {*TRUE_WORDS, *FALSE_WORDS, "T", "F"}
    return values in ({"t"}, {"f"}, {"t", "f"}, {"T", "F"})


def _are_numbers(values: list[str]) -> bool:
    """Not if they may be versions, where 1.10 follows 1.9 and is another one than 1.1."""
    plain = [match for match in map(_PLAIN.fullmatch, values) if match]
    others = sum(bool(_READR.fullmatch(value)) for value in values)
    if len(plain) + others < len(values) or others > len(plain):
        return False
    fractions = [match[1] for match in plain if match[1]]
    lengths = set(map(len, fractions))
    return lengths != {1} and not (len(lengths) > 1 and any(f[-1] == "0" for f in fractions))


def _refuse_ranges(cells: Cells, block: RawBlock, name: str) -> None:
    """R prints c(1, 2, 3) as 1:3 if they are integers."""
    texts = _distinct(cells)
    if any(text.startswith("c(") for text in texts):
        for text in filter(re.compile(r"-?\d+:-?\d+").fullmatch, texts):
            raise InputError(
                f"{block.where(0)} and below: {name} holds {text!r} among R's lists, which may be "
                'a range or one value. Write the lists with paste(values, collapse = "|").'
            )


def _refuse_unsplit(bags: RawLists, block: RawBlock, name: str) -> None:
    if np.any(bags.sizes > 1):
        return
    values = _distinct(bags.values)
    for mark in f"{punctuation}\t":
        if len({value.count(mark) for value in values}) > 2:
            example = max(values, key=lambda value: value.count(mark))
            raise InputError(
                f"{block.where(0)} and below: no list in {name} has more than one value, and one "
                f"of those is {example[:40]!r}. Give --list-separator {mark!r} if that separates "
                "values, or else --list-separator '|'."
            )
