"""Each value's one spelling, and the values that must stay apart."""

import json
import random
import uuid
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pytest

from hpcrec.data.raw.rules import ValueKind
from hpcrec.data.raw.text.cells import Cells
from hpcrec.data.raw.text.lists import split_lists
from hpcrec.data.raw.text.values import respelled, spell
from hpcrec.errors import InputError
from tests.data.raw.reading import parse
from tests.data.raw.writers import java_double, postgres_cell, r_double


def of_text(folder, cells, role="categorical", **flags):
    (folder / "t.tsv").write_text("y\tv\n" + "".join(f"1\t{cell}\n" for cell in cells))
    return [
        row[1] for row in parse(folder / "t.tsv", "table", label="y", **{role: ("v",)}, **flags)
    ]


def of_arrow(folder, column, role="categorical"):
    pa.feather.write_feather(pa.table({"y": [1] * len(column), "v": column}), folder / "t")
    return [row[1] for row in parse(folder / "t", "table", label="y", **{role: ("v",)})]


@pytest.mark.parametrize(
    ("cells", "value"),
    [
        (["31245490", "3.124549E7", "3.124549e+07", "3.124549000000000000e+07"], "31245490"),
        (["100000", "7e5", "1e+05", "1e5", "100000.0", "700000"], None),
        (["True", "TRUE", "true", "t", "1"], "true"),
        (["1e-05", "1.0E-5", "0.00001", "1e-5"], "0.00001"),
        (["0", "-0.0", "0E-8", "0.0e+00"], "0"),
        (["2024-03-13", "2024-03-13T00:00:00.000Z", "2024-03-13 05:30:00+05:30"], "2024-03-13"),
        (["ab", "b'ab'", r"\x6162", r"\\x6162"], "ab"),
        ([r"b'\xff\x00'", r"\xff00"], r"\xff00"),
        (["1 days 00:00:05.500000", "1 day 00:00:05.5", "1 day, 00:00:05.5"], "1 days 00:00:05.5"),
    ],
)
def test_spellings_of_one_value(tmp_path, cells, value):
    assert set(of_text(tmp_path, cells)) == ({value} if value else {"100000", "700000"})


@pytest.mark.parametrize(
    "cells",
    [
        ["1.1", "1.10", "1.2"],
        ["1e5", "100000", "00e1", "3fa9", "12e45678"],
        ["7", "007", "+7", "7e0"],
        ["t", "f", "m", "1", "true", "false"],
        ["2024-03-13", "2024-03-13 00:00:01", "2024-13-45 00:00:00+01", "b'", "True Detective"],
    ],
)
def test_distinct_values_stay_as_they_are(tmp_path, cells):
    assert of_text(tmp_path, cells) == cells


def test_escapes_of_postgres(tmp_path):
    cells = {r"a\\b": "a\\b", r"a\tb\nc": "a\tb\nc", r"c:\\new": "c:\\new", r"\N": None}
    cells |= {'"quoted"': '"quoted"', r"\\x6162": "ab"}
    assert of_text(tmp_path, cells, quotes="postgres") == [*cells.values()]


@pytest.mark.parametrize("unit", ["M", "D", "Q", "W", "s"])
def test_periods_are_what_pandas_writes_to_csv(tmp_path, unit):
    periods = pd.Series([*pd.period_range("2024-03-13", periods=3, freq=unit), None])
    expected = of_text(tmp_path, periods.to_csv(index=False, header=False).splitlines())
    assert expected[-1] is None and len(set(expected)) == 4
    column = pa.array(periods)
    assert of_arrow(tmp_path, column) == expected
    pa.unregister_extension_type("pandas.period")  # As in a process without pandas.
    try:
        assert of_arrow(tmp_path, column) == expected
    finally:
        pa.register_extension_type(column.type)


def test_versions_stay_apart_beyond_the_first_rows(tmp_path):
    assert of_text(tmp_path, ["1.1", "1.9"] * 30_000 + ["1.10"])[-1] == "1.10"


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("1.23457E+11", "a spreadsheet"),
        ("1.23457e+11", "may have lost digits"),  # awk
        ("1.2345678901234568E17", "may have lost digits"),
        ("1e+20", "scipen"),
    ],
)
def test_rounded_ids_are_refused(tmp_path, cell, message):
    with pytest.raises(InputError, match=f"line 3: .*{message}"):
        of_text(tmp_path, ["1", cell])


def test_floats_of_java_r_and_python_give_their_whole_number():
    draw = random.Random(0)
    numbers = [
        draw.randrange(10 ** draw.randrange(1, 6)) * 10 ** draw.randrange(11) for _ in range(999)
    ]
    for printed in (java_double, r_double, "{:.18e}".format):
        found = (spell(printed(float(number)), ValueKind(is_number=True)) for number in numbers)
        assert [*found] == [*map(str, numbers)]


@pytest.mark.parametrize("kind", [ValueKind(), ValueKind(True), ValueKind(False, True)])
def test_the_kernel_misses_no_cell_that_has_another_spelling(kind):
    draw = random.Random(1)
    parts = [
        *"0011-.eE+tfTb' ",
        "True",
        "FALSE",
        "2024-03-13",
        "T",
        "10:00:00",
        " days ",
        r"\x",
        "Z",
    ]
    cells = ["".join(draw.choices(parts, k=draw.randrange(1, 6))) for _ in range(20_000)]
    cells = [cell for cell in cells if cell.strip("-0.") or "." not in cell]  # 0.0 is 0 by then.
    found, rounded = respelled(Cells.of(pa.array(cells)), kind)
    expected = [spell(cell, kind) for cell in cells]
    assert rounded.tolist() == [i for i, value in enumerate(expected) if value is None]
    assert found.to_arrow().to_pylist() == [
        c if e is None else e for c, e in zip(cells, expected, strict=True)
    ]


@pytest.mark.parametrize(
    ("column", "value"),
    [
        (pa.array([np.float16(0.1)]), "0.1"),
        (pa.array([0.1], pa.float32()), "0.1"),
        (pa.array([Decimal("1E+5")], pa.decimal128(3, -5)), "100000"),
        (pa.array([Decimal("2.50")], pa.decimal32(5, 2)), "2.5"),
        (pa.array([date(2024, 3, 13)], pa.date64()), "2024-03-13"),
        (pa.array([datetime(9999, 12, 31)], pa.timestamp("s")), "9999-12-31"),
        (pa.array([timedelta(1, 5, 500_000)], pa.duration("ms")), "1 days 00:00:05.5"),
        (pa.array([b"\xff\0"], pa.binary(2)), r"\xff00"),
        (pa.array([uuid.UUID(int=1).bytes], pa.uuid()), str(uuid.UUID(int=1))),
        (pa.array([1], pa.bool8()), "true"),
        (pa.nulls(1), None),
    ],
    ids=str,
)
def test_rarer_arrow_types(tmp_path, column, value):
    assert of_arrow(tmp_path, pa.concat_arrays([column, pa.nulls(1, column.type)])) == [value, None]
    lists = pa.FixedSizeListArray.from_arrays(column, 1)
    assert of_arrow(tmp_path, lists, "multi_hot") == [[value] * bool(value)]


@pytest.mark.parametrize(
    ("cell", "values"),
    [
        ("a^b", ["a", "b"]),
        ("a\x02b", ["a", "b"]),
        ("WrappedArray(a, b)", ["a", "b"]),
        ("integer(0)", []),
        ("[ True False]", ["true", "false"]),
        ("[np.True_, None]", ["true"]),
        ("[True Detective, Up (2009)]", ["True Detective", "Up (2009)"]),
        ("[1.e+05 2.5e-05]", ["100000", "0.000025"]),
        (r'["caf\u00e9", "a\/b", "\ud83d\ude00"]', ["café", "a/b", "😀"]),
        ("[Timestamp('2024-03-13 00:00:00+0000', tz='UTC')]", ["2024-03-13"]),
        ("[datetime.datetime(2024, 3, 13, 10, 0)]", ["2024-03-13 10:00:00"]),
        (r"[b'ab', b'\xff']", ["ab", r"\xff"]),
    ],
)
def test_lists_as_other_tools_print_them(tmp_path, cell, values):
    assert of_text(tmp_path, [cell], "multi_hot") == [values]
    if cell[0] != "a":  # A model that was trained with a separator reads them too.
        assert of_text(tmp_path, [cell, "x:y"], "multi_hot", list_separator=":") == [
            values,
            [*"xy"],
        ]


def test_lists_with_any_characters_read_back():
    draw = random.Random(2)
    words = [
        "".join(draw.choices("ab1 ,;^[](){}'\"\\é\n", k=draw.randrange(1, 6))) for _ in range(2000)
    ]
    words = [f"a{word}a" for word in words]
    lists = [words[i : i + 2 + i % 3] for i in range(len(words) - 4)]
    for printed in (str, json.dumps, lambda one: str(np.array(one)), postgres_cell):
        found, unclear, _ = split_lists(pa.array(map(printed, lists), pa.large_string()), None)
        assert [[*filter(None, one)] for one in found.to_pylist()] == lists
        assert not len(unclear)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["c(1, 5)", "1:3"], "may be a range"),
        (["1#2#3", "4", "5#6"], "'1#2#3'. Give --list-separator '#'"),
        ([str(np.array([1234567891.0, np.nan]))], "may have lost digits"),
        (["[datetime.datetime(2024, 3, 13, 0, 0, tzinfo=<UTC>)]"], "--list-separator"),
    ],
)
def test_lists_that_would_be_misread_are_refused(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        of_text(tmp_path, cells, "multi_hot")
