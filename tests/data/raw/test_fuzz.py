"""Our own parsers against Python's, on random input."""

import csv
import json
import math
import random
import re

import numpy as np
import pyarrow as pa
import pytest

from hpcrec.data.raw.config import MISSING_VALUES
from hpcrec.data.raw.text import blocks
from hpcrec.data.raw.text.cells import Cells, Spelling
from hpcrec.data.raw.text.layout import NUMBER
from hpcrec.data.raw.text.lines import split_lines
from hpcrec.data.raw.text.lists import split_lists
from hpcrec.data.raw.text.quoting import Dialect

CELL = r' *"([^"]|"")*" *| *([^", ][^,]*)?'
SPELLING = Spelling(MISSING_VALUES, decimal_comma=False)


def words(seed, alphabet, count, longest):
    draw = random.Random(seed)
    return ["".join(draw.choices(alphabet, k=draw.randrange(longest))) for _ in range(count)]


def test_lines_split_as_the_csv_module_does():
    kinds = set()
    alphabet = ["a", "b", "é", "c" * 15, ",", ",", '"', " ", "\n", "\r\n", "\r"]
    for content in words(0, alphabet, 3000, 30):
        lines = split_lines(content.encode(), Dialect(","), 3, (2, 0, 1))
        cells = zip(*(column.to_arrow().to_pylist() for column in lines.columns), strict=True)
        rows = dict(zip(lines.row_lines.tolist(), cells, strict=True))
        assert lines.total == len(content.splitlines())
        for number, line in enumerate(content.splitlines()):
            expected = [c.strip() for c in next(csv.reader([line], skipinitialspace=True), [])]
            if not re.fullmatch(f"({CELL})(,({CELL}))*", line):
                kinds.add("quote")
                assert "quote" in lines.faults[number], line
            elif not any(expected):
                kinds.add("blank")
                assert number not in rows.keys() | lines.faults.keys()
            elif len(expected) != 3:
                kinds.add("width")
                assert lines.faults[number].startswith(f"{len(expected)} columns")
            else:
                kinds.add("row")
                assert rows[number] == (expected[2], *expected[:2]), line
    assert len(kinds) == 4


def test_numbers_are_pythons():
    generator = np.random.default_rng(0)
    floats = generator.standard_normal(2000) * 10.0 ** generator.integers(-30, 30, 2000)
    cells = [*words(1, "0011299..-+eEx", 20_000, 8), *map(str, floats), "1" * 30, "7." + "0" * 30]
    cells += words(4, [*"0123456789" * 4, *"-/:é"], 20_000, 12)
    for cell, found in zip(cells, SPELLING.numbers(Cells.of(pa.array(cells))), strict=True):
        if not cell:
            assert math.isnan(found)
        elif not NUMBER.fullmatch(cell) or abs(float(cell)) > 1e300:
            assert abs(found) > 1e300, cell
        else:
            assert found == pytest.approx(float(cell), rel=1e-15, abs=1e-290), cell
            assert found == float(cell) or not re.fullmatch(r"\d{1,15}(\.0*)?", cell)


def test_values_lose_only_their_spelling():
    cells = words(2, ["0", "0", "1", ".", "-", "e+", "E+", "n", "A", "ULL", ","], 30_000, 7)
    tidied, mangled = SPELLING.values(Cells.of(pa.array(cells)))
    expected = [
        "" if c.lower() in MISSING_VALUES else re.sub(r"^(-?\d+)\.0+$", r"\1", c) for c in cells
    ]
    assert tidied.to_arrow().to_pylist() == expected
    spreadsheets = [i for i, c in enumerate(cells) if re.fullmatch(r"\d([.,]\d*)?[eE]\+\d{1,3}", c)]
    assert mangled.tolist() == spreadsheets != []


def test_lists_read_back_as_python_json_and_numpy_print_them():
    values = [word.strip() for word in words(5, "ab1 ,;|[](){}'", 3000, 6) if word.strip()]
    lists = [values[i : i + i % 4] for i in range(len(values))]
    for printed in (str, json.dumps, lambda one: str(tuple(one)), lambda one: str(np.array(one))):
        found, unclear, _ = split_lists(pa.array(map(printed, lists), pa.large_string()), None)
        assert not len(unclear)
        assert [[*filter(None, one)] for one in found.to_pylist()] == lists


def test_any_cut_gives_each_line_to_one_piece(tmp_path):
    path = tmp_path / "log"
    for content in map(str.encode, words(3, ["a", "b", "\n", "\r", "\r\n"], 60, 14)):
        path.write_bytes(content)
        for cut in range(1, len(content) + 1):
            start = blocks.next_line_start(path, cut)
            both = [*blocks.read_blocks(path, 3, 0, start), *blocks.read_blocks(path, 3, start)]
            assert [line for b in both for line in b.data.splitlines()] == content.splitlines()
            if start < len(content):
                assert blocks.line_at(path, start) == len(content[:start].splitlines()) + 1
