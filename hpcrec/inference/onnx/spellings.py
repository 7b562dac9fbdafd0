"""Lets the graph take a value as the log writes it, and not only as the vocabulary stores it."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hpcrec.arrays import Array
from hpcrec.data.raw.rules import ValueKind
from hpcrec.data.raw.text.values import spell
from hpcrec.inference.onnx.graph import Graph, Value

MOST_RESPELLED = 10_000  # Values of a column whose other spellings are listed.

_BOOLEANS = ("true", "True", "TRUE", "t", "T", "1", "false", "False", "FALSE", "f", "F", "0")
_HAS_OTHERS = r"^(true|false|[01]|-?\d+\.\d+|\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?)$"
_MOST_ZEROS = 5


def tidied(graph: Graph, text: Value, decimal_comma: bool, lower_case: bool) -> Value:
    """As the log's reader has it: without spaces around it, and with 3 for 3.0."""
    op, point = graph.op, "," if decimal_comma else "."

    def first_part(values: Value, **how: object) -> Value:
        return op("Gather", graph.ops("StringSplit", 2, values, **how)[0], 0, axis=1)

    # The operators take one dimension, and need a value that is not empty.
    flat = first_part(op("Concat", op("Reshape", text, [-1]), ["a"], axis=0), maxsplit=0)
    is_whole = op("RegexFullMatch", flat, pattern=f"-?[0-9]+[{point}]0+")
    flat = op("Where", is_whole, first_part(flat, delimiter=point, maxsplit=1), flat)
    if lower_case:
        flat = op("StringNormalizer", flat, case_change_action="LOWER", locale="C")
    return op("Reshape", op("Slice", flat, [0], [-1]), op("Shape", text), allowzero=1)


def respellable(ids: Array, values: pa.Array) -> list[tuple[int, str]]:
    """The booleans, fractions and times among them."""
    places = np.flatnonzero(pc.match_substring_regex(values, _HAS_OTHERS))
    return list(zip(ids[places].tolist(), values.take(places).to_pylist(), strict=True))


def other_spellings(value: str, kind: ValueKind) -> Iterator[str]:
    """The usual ones of a value from `respellable`."""
    if value in _BOOLEANS:
        tried = list(_BOOLEANS)
    elif "." in value:
        tried = [value + "0" * zeros for zeros in range(_MOST_ZEROS + 1)]
        tried += [text.replace(".", ",") for text in tried]
    else:
        day, _, clock = value.partition(" ")
        parts = [day], " T", [clock or "00:00:00"], ("", ".000"), ("", "Z", "+00", "+00:00", " UTC")
        tried = list(map("".join, product(*parts)))
    return (text for text in tried if text != value and spell(text, kind) == value)
