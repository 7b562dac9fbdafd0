"""Lists written as text: a|b, "a,b", 1 2 3, or [1, 2] and ['a' 'b'] as Python and numpy print."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcrec.arrays import Array

_QUOTED = r"""'[^']*'|"[^"]*\""""
_UNIT = "\x1f"  # Stands for the separators, once they are found.


def split_lists(cells: pa.Array, separator: str | None) -> tuple[pa.Array, Array]:
    """Also gives the rows that could be split in more than one way."""
    if separator is not None:
        bare = pc.replace_substring_regex(cells, r"^\[(.*)\]$", r"\1")
        return _trimmed(pc.split_pattern(bare, separator), " '\""), np.empty(0, np.int64)

    def match(pattern: str) -> Array:
        return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)

    bracketed, numeric = match(r"^\[.*\]$"), match(r"^[\d .-]*$")
    marks = sum(match(f"[{mark}]").astype(int) for mark in "|,;")
    # Science Fiction may be one value or two. numpy leaves the middle of a long list out.
    unclear = ~bracketed & ((marks > 1) | ((marks == 0) & match(" ") & ~numeric))
    unclear |= bracketed & match(r" \.\.\. ")
    split = pc.replace_substring_regex(cells, "[|,;]", _UNIT)
    if numeric.any():
        split = pc.if_else(numeric, pc.replace_substring(cells, " ", _UNIT), split)
    if bracketed.any():
        inner = pc.utf8_slice_codeunits(cells, 1, -1)
        # Spark prints [Science Fiction, Drama], and numpy [1 2].
        spaced = pc.replace_substring_regex(inner, rf"({_QUOTED}|[^ ]+) *", rf"\1{_UNIT}")
        listed = pc.replace_substring_regex(inner, rf" *({_QUOTED}|[^,]+) *,?", rf"\1{_UNIT}")
        by_spaces = match(rf"^\[(({_QUOTED})| )*\]$|^\[[\d .-]*\]$")
        split = pc.if_else(bracketed, pc.if_else(by_spaces, spaced, listed), split)
        quoted = rf"""(^|{_UNIT})(?:'([^']*)'|"([^"]*)")"""
        split = pc.if_else(bracketed, pc.replace_substring_regex(split, quoted, r"\1\2\3"), split)
    return _trimmed(pc.split_pattern(split, _UNIT), " "), np.flatnonzero(unclear)


def _trimmed(lists: pa.Array, characters: str) -> pa.Array:
    return type(lists).from_arrays(lists.offsets, pc.ascii_trim(lists.values, characters))
