"""Lists written as text: a|b, "a,b", 1 2 3, or in brackets as Python, numpy and SQL print them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcrec.arrays import Array

_QUOTED = r"""'[^']*'|"[^"]*\""""
_MARKS = "|,;"
_UNIT = "\x1f"  # Stands for the separators, once they are found.
_BRACKETED = "|".join(rf"^\{a}({_QUOTED}|[^\{a}\{b}])*\{b}$" for a, b in ("[]", "{}", "()"))


class Lists(NamedTuple):
    lists: pa.Array
    unclear: Array  # The rows that could be split in more than one way.
    first_uses: list[int]  # The first row that each separator splits, outside brackets.


def split_lists(cells: pa.Array, separator: str | None) -> Lists:
    cells = _without_type_names(cells)
    bracketed = _match(cells, _BRACKETED)
    if bracketed.any():
        cells = pc.if_else(bracketed, pc.utf8_slice_codeunits(cells, 1, -1), cells)
    if separator is not None:
        return Lists(_trimmed(pc.split_pattern(cells, separator), " '\""), np.empty(0, int), [])

    unquoted = _replace_in(bracketed, cells, rf"(^|[ {_MARKS}])({_QUOTED})", r"\1")
    marks = np.array([_match(unquoted, f"[{mark}]") for mark in _MARKS])
    kinds, numeric = marks.sum(axis=0), _match(cells, r"^([\d .-]|e\+|nan)*$")
    # Science Fiction may be one value or two. numpy leaves the middle of a long list out.
    unclear = (kinds > 1) | (~bracketed & (kinds == 0) & ~numeric & _match(cells, " "))
    unclear |= np.where(bracketed, _match(cells, r" \.\.\. "), _match(cells, r"^[\[{].*[\]}]$"))
    split = _replace_in(~bracketed, cells, f"[{_MARKS}]", _UNIT)
    split = _replace_in(numeric, split, r"\.?( |$)", _UNIT)
    # Spark prints [Science Fiction, Drama], and numpy ['a' 'b'].
    spaced = bracketed & _match(unquoted, "^ *$")
    split = _replace_in(spaced, split, rf"({_QUOTED}) *", rf"\1{_UNIT}")
    listed = bracketed & ~spaced & ~numeric
    split = _replace_in(
        listed, split, rf" *({_QUOTED}|[^{_MARKS}]*) *([{_MARKS}]|$)", rf"\1{_UNIT}"
    )
    split = _replace_in(bracketed, split, rf"""(^|{_UNIT}) *(?:'([^']*)'|"([^"]*)")""", r"\1\2\3")
    first_uses = [int(rows.argmax()) for rows in marks & ~bracketed & ~unclear if rows.any()]
    return Lists(_trimmed(pc.split_pattern(split, _UNIT), " "), np.flatnonzero(unclear), first_uses)


def _without_type_names(cells: pa.Array) -> pa.Array:
    """Such as [np.int64(1)] and array([1], dtype=int32)."""
    typed = _match(cells, r"np\.|^array\(|^set\(\)$")
    cells = _replace_in(typed, cells, r"^array\((\[.*\])(, *dtype=.*)?\)$|^set\(\)$", r"\1")
    return _replace_in(typed, cells, rf"np\.\w+\(({_QUOTED}|[^()]*)\)", r"\1")


def _match(cells: pa.Array, pattern: str) -> Array:
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def _replace_in(rows: Array, cells: pa.Array, pattern: str, replacement: str) -> pa.Array:
    if not rows.any():
        return cells
    replaced = pc.replace_substring_regex(cells.filter(rows), pattern, replacement)
    return pc.replace_with_mask(cells, pa.array(rows), replaced)


def _trimmed(lists: pa.Array, characters: str) -> pa.Array:
    return type(lists).from_arrays(lists.offsets, pc.ascii_trim(lists.values, characters))
