"""Lists written as text: a|b, "a,b", 1 2 3, or in brackets as Python, numpy and SQL print them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcrec.arrays import Array
from hpcrec.data.raw.rules import LATEST_RULES
from hpcrec.data.raw.text.printed_lists import NEEDS_A_CLOSER_LOOK, read_printed

_QUOTED = r"""'[^']*'|"[^"]*\""""
_MARKS = "|,;"
_MORE_MARKS = _MARKS + "^\x02"  # Outside brackets, since the second reading rules. Hive writes 2.
_WRAPPED = r"^(?:c|list|List|Vector|WrappedArray|ArraySeq|ArrayBuffer)\((.*)\)$"  # R and Scala
_R_EMPTY = r"^(?:character|integer|numeric|logical)\(0\)$"
_UNIT = "\x1f"  # Stands for the separators, once they are found.
_BRACKETED = "|".join(rf"^\{a}({_QUOTED}|[^\{a}\{b}])*\{b}$" for a, b in ("[]", "{}", "()"))


class Lists(NamedTuple):
    lists: pa.Array
    unclear: Array  # The rows that could be split in more than one way.
    first_uses: list[int]  # The first row that each separator splits, outside brackets.


def split_lists(cells: pa.Array, separator: str | None, rules: int = LATEST_RULES) -> Lists:
    if rules == 1:
        return _split(cells, separator, _MARKS)
    if separator is None:
        return _split_any(cells)
    # A list in brackets has its own separator, whichever the training logs had.
    printed = _match(cells, rf"""^(\[|\{{|\(['"]|array\()|{_WRAPPED}|{_R_EMPTY}""")
    has_own = ~pc.match_substring(cells, separator).to_numpy(zero_copy_only=False)
    has_own |= _match(cells, r"""^\w*.([\w.]+\()?['"]""" + "|," * (separator in (" ", ",")))
    rows = np.flatnonzero(printed & has_own)
    own, unclear, _ = _split_any(cells.take(rows))
    clear = np.delete(np.arange(len(rows)), unclear)
    given = _split(cells, separator, _MORE_MARKS)
    return given._replace(lists=_with_rows(given.lists, rows[clear], own.take(clear)))


def _split_any(cells: pa.Array) -> Lists:
    cells = _replace_in(_match(cells, r"^(\[|\w+\().*[\r\n]"), cells, r"\r?\n", " ")  # numpy wraps.
    cells = _replace_in(_match(cells, r"^\w+\("), cells, f"{_WRAPPED}|{_R_EMPTY}", r"[\1]")
    odd = _match(cells, r"(?s)^(\[.*\]|\{.*\}|\(['\"].*\))$") & _match(cells, NEEDS_A_CLOSER_LOOK)
    read = {row: read_printed(cells[row].as_py()) for row in np.flatnonzero(odd).tolist()}
    rows = np.array([row for row, values in read.items() if values is not None], np.int64)
    is_read = np.isin(np.arange(len(cells)), rows)
    lists, unclear, first_uses = _split(
        _replace_in(is_read, cells, "(?s).+", ""), None, _MORE_MARKS
    )
    unread = np.flatnonzero(odd & ~is_read & _match(cells, r"datetime\."))
    own = pa.array([read[row] for row in rows.tolist()], lists.type)
    return Lists(_with_rows(lists, rows, own), np.union1d(unclear, unread), first_uses)


def _with_rows(lists: pa.Array, rows: Array, others: pa.Array) -> pa.Array:
    if not len(rows):
        return lists
    order = np.arange(len(lists))
    order[rows] = len(lists) + np.arange(len(rows))
    return pa.concat_arrays([lists, others]).take(order)


def _split(cells: pa.Array, separator: str | None, marks: str) -> Lists:
    cells = _without_type_names(cells)
    bracketed = _match(cells, _BRACKETED)
    if bracketed.any():
        cells = pc.if_else(bracketed, pc.utf8_slice_codeunits(cells, 1, -1), cells)
    if separator is not None:
        return Lists(_trimmed(pc.split_pattern(cells, separator), " '\""), np.empty(0, int), [])

    unquoted = _replace_in(bracketed, cells, rf"(^|[ {_MARKS}])({_QUOTED})", r"\1")
    used = np.array([_match(unquoted, rf"\x{ord(mark):02x}") for mark in marks])
    used[len(_MARKS) :] &= ~bracketed
    kinds, numeric = used.sum(axis=0), _match(cells, r"^([\d .-]|e\+|nan)*$")
    # Science Fiction may be one value or two. numpy leaves the middle of a long list out.
    unclear = (kinds > 1) | (~bracketed & (kinds == 0) & ~numeric & _match(cells, " "))
    unclear |= np.where(bracketed, _match(cells, r" \.\.\. "), _match(cells, r"^[\[{].*[\]}]$"))
    split = _replace_in(~bracketed, cells, f"[{marks}]", _UNIT)
    split = _replace_in(numeric, split, r"\.?( |$)", _UNIT)
    # Spark prints [Science Fiction, Drama], and numpy ['a' 'b'].
    spaced = bracketed & _match(unquoted, "^ *$")
    split = _replace_in(spaced, split, rf"({_QUOTED}) *", rf"\1{_UNIT}")
    listed = bracketed & ~spaced & ~numeric
    split = _replace_in(
        listed, split, rf" *({_QUOTED}|[^{_MARKS}]*) *([{_MARKS}]|$)", rf"\1{_UNIT}"
    )
    split = _replace_in(bracketed, split, rf"""(^|{_UNIT}) *(?:'([^']*)'|"([^"]*)")""", r"\1\2\3")
    first_uses = [int(rows.argmax()) for rows in used & ~bracketed & ~unclear if rows.any()]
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
    replaced = pc.replace_substring_regex(cells.filter(pa.array(rows)), pattern, replacement)
    return pc.replace_with_mask(cells, pa.array(rows), replaced)


def _trimmed(lists: pa.Array, characters: str) -> pa.Array:
    return type(lists).from_arrays(lists.offsets, pc.ascii_trim(lists.values, characters))
