import bz2
import gzip
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hpcrec.data.raw.text import blocks
from hpcrec.errors import InputError
from tests.data.raw import reading
from tests.data.raw.reading import each_cell, text

HEADER = ["label", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]


@pytest.fixture(params=[4000, 1 << 20], ids=["many pieces", "one block"], autouse=True)
def block_size(request, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_BYTES", request.param)


@pytest.fixture
def rows(raw_log):
    rows = [line.split("\t") for line in raw_log.read_text().splitlines()[:60]]
    rows[5][14], rows[6][14], rows[7][14] = "00000e10", "00000000", "12345678"
    return rows


def parse_text(tmp_path, content, name="log.txt"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return reading.parse(tmp_path / name, "criteo")


def values(rows):
    return each_cell(each_cell(rows, lambda c: c or None), lambda c: c and float(c), range(14))


SPELLINGS = {
    "clean": text,
    "commas": lambda rows: text(rows, ","),
    "semicolons": lambda rows: text([HEADER, *rows], ";"),
    "spaces after commas": lambda rows: text([HEADER, *rows], ", "),
    "CRLF": lambda rows: text(rows, end="\r\n"),
    "CR": lambda rows: text(rows, end="\r"),
    "no last line end": lambda rows: text(rows)[:-1],
    "trailing separator": lambda rows: text(rows, end="\t\n"),
    "header as a comment": lambda rows: "# " + text([row[::-1] for row in [HEADER, *rows]]),
    "byte-order mark": lambda rows: "\ufeff" + text(rows),
    "byte-order mark alone on a line": lambda rows: "\ufeff\n" + text(rows),
    "upper case": lambda rows: text([HEADER, *rows]).upper(),
    "blank lines": lambda rows: "\n" + text(rows, end="\n\n") + "  \n",
    "empty rows": lambda rows: text([[""] * 40, *rows[:30], [""] * 40, *rows[30:], [""] * 7]),
    "title": lambda rows: "Clicks, May 2024\n\n" + text([HEADER, *rows]),
    "padded title": lambda rows: text([["Clicks", *[""] * 39], *rows], ","),
    "floats": lambda rows: text(each_cell(rows, lambda c: c and f"{c}.0", range(14))),
    "quotes": lambda rows: text(each_cell([HEADER, *rows], lambda c: f'"{c}"'), ","),
    "named nulls": lambda rows: text(each_cell(rows, lambda c: c or "NULL")),
    "columns reversed": lambda rows: text([row[::-1] for row in [HEADER, *rows]]),
    "index column": lambda rows: text([["", *HEADER], *([str(i), *r] for i, r in enumerate(rows))]),
    "index column, no header": lambda rows: text([[str(i), *r] for i, r in enumerate(rows)]),
    "id last, no header": lambda rows: text([[*r, str(i + 7)] for i, r in enumerate(rows)]),
    "id and own header": lambda rows: text(
        [[f"column {i}" for i in range(41)], *([f"r{i}", *r] for i, r in enumerate(rows))]
    ),
    "numbered header": lambda rows: text([[str(i) for i in range(40)], *rows]),
    "numbered from 1": lambda rows: text([[str(i + 1) for i in range(40)], *rows]),
    "numbered with its id": lambda rows: text(
        [[str(i) for i in range(41)], *([str(i), *r] for i, r in enumerate(rows))]
    ),
    "own header": lambda rows: text([[f"column {i}" for i in range(40)], *rows]),
    "joined files": lambda rows: "".join(
        "\ufeff" + text([HEADER, *half]) for half in (rows[:30], rows[30:])
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_rows(tmp_path, rows, spelling):
    assert parse_text(tmp_path, SPELLINGS[spelling](rows)) == values(rows)


@pytest.mark.parametrize(("name", "module"), [("day_0.gz", gzip), ("DAY_0.BZ2", bz2)])
def test_compressed_logs_are_read_whole_or_refused(tmp_path, rows, name, module):
    packed = module.compress(text(rows[:30]).encode()) + module.compress(text(rows[30:]).encode())
    assert parse_text(tmp_path, packed, name) == values(rows)
    with pytest.raises(InputError, match=f"{name} is truncated"):
        parse_text(tmp_path, packed[:-200], name)
    with pytest.raises(InputError, match="not UTF-8 text"):
        parse_text(tmp_path, packed, "no suffix")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("row", [0, 41])
@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        (0, "2", r"the label \(column 1\) is '2', not 0 or 1"),
        (0, "", "the label .* is ''"),
        (0, "#DIV/0!", "the label .* is '#DIV/0!'"),
        (0, "yes", "the label .* is 'yes'"),
        (3, "1,5", r"int_2 \(column 4\) is '1,5', not a whole number"),
        (3, "1.382", "int_2 .* is '1.382'"),
        (3, "inf", "int_2 .* is 'inf'"),
        (3, "1e999", "int_2 .* is '1e999'"),
        (20, "a\tb", "41 columns"),
        (20, '"ab', r"(a quote is not closed|21 columns)"),
        (20, "1.23E+45", "cat_6 .* a spreadsheet"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, rows, end, row, column, cell, message):
    rows[row][column] = cell
    with pytest.raises(InputError, match=f"log.txt, line {row + 3}: {message}"):
        parse_text(tmp_path, 2 * end + text(rows, end=end))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: "", "has no rows"),
        (lambda rows: text([HEADER]), "has no rows"),
        (lambda rows: text([row[1:] for row in rows]), "line 1: 39 columns.*unlabelled"),
        (lambda rows: text([row[1:] for row in [HEADER, *rows]]), "no label"),
        (lambda rows: text([row[:-1] for row in [HEADER, *rows]]), "39 columns.*need a header"),
        (lambda rows: text([[*rows[0], ""], [*rows[1], "x"]]), "line 2: 41 columns"),
        (lambda rows: text([["is_mobile", *HEADER[1:]], *rows]), "no label"),
        (lambda rows: text([rows[0][:2], *rows]), "line 1: 2 columns"),
        (lambda rows: text(rows, " "), "line 1: 1 columns.*Separate them by tabs"),
        (lambda rows: text(rows)[:-30], "line 60: 3. columns.*truncated"),
        (lambda rows: text(rows)[:-4], "line 60: the file is truncated"),
        (
            lambda rows: text(rows) + "0" * (blocks.MAX_LINE_BYTES + 1),
            "line 61: longer than the limit",
        ),
        (lambda rows: text([["0"] * 5000]), "line 1: 5,000 columns, over the limit"),
        (lambda rows: text([row[:-1] for row in rows]), "line 1: 39 columns"),
        (lambda rows: text([[str(i), *r[1:]] for i, r in enumerate(rows)]), "unlabelled"),
        (lambda rows: text([[*r[:5], "7", *r[5:]] for r in rows]), "41 columns.*need a header"),
        (lambda rows: text(rows).encode() + b"\0" * 99, "line 61: this is not UTF-8"),
        (lambda rows: text(rows).encode("utf-16"), "line 1: this is not UTF-8"),
    ],
)
def test_a_spoiled_file_is_refused(tmp_path, rows, spoil, message):
    with pytest.raises(InputError, match=message):
        parse_text(tmp_path, spoil(rows))


def test_random_damage_is_reported_or_stays_in_its_line(tmp_path, rows):
    random, clean, refused = np.random.default_rng(0), values(rows), 0
    for _ in range(200):
        lines = text(rows).encode().splitlines(keepends=True)
        row = int(random.integers(60))
        place = random.integers(len(lines[row]) - 1)
        noise = bytes(random.choice(list(b'\t\t\n\r ",.-+e0\0\xff'), random.integers(3)).tolist())
        lines[row] = lines[row][:place] + noise + lines[row][place + 1 :]
        try:
            parsed = parse_text(tmp_path, b"".join(lines))
        except InputError as error:
            assert row + 1 <= int(re.search(r"line (\d+):", str(error))[1]) <= row + 3
            refused += 1
        else:
            assert len(parsed) == 60
            assert parsed[:row] + parsed[row + 1 :] == clean[:row] + clean[row + 1 :]
    assert 20 < refused < 180


@pytest.mark.parametrize("end", ["\n", "\t\n"])
@pytest.mark.parametrize("numbered", [False, True])
def test_an_unlabelled_log_can_be_read_for_scoring(tmp_path, rows, numbered, end):
    path = tmp_path / "test.txt"
    path.write_text(text([[str(i)] * numbered + row[1:] for i, row in enumerate(rows)], end=end))
    assert reading.parse(path, "criteo", needs_label=False) == [row[1:] for row in values(rows)]
    path.write_text(text([row[:-1] for row in rows]))
    with pytest.raises(InputError, match="39 columns"):
        reading.parse(path, "criteo", needs_label=False)


@pytest.mark.parametrize("names", [HEADER, [f"_c{i}" for i in range(40)]])
@pytest.mark.parametrize("as_integers", [False, True])
def test_raw_parquet_gives_the_same_rows(tmp_path, rows, names, as_integers):
    columns = [pa.array(column) for column in zip(*values(rows), strict=True)]
    if as_integers:
        for i in range(14, 40):
            hashes = pa.array([row[i] and int(row[i], 16) for row in values(rows)], pa.uint32())
            columns[i] = hashes.cast(pa.int32(), safe=False)
    pq.write_table(pa.table(columns, names), tmp_path / "day_0.parquet", row_group_size=25)
    assert reading.parse(tmp_path / "day_0.parquet", "criteo") == values(rows)


def test_hashes_that_floats_have_rounded_are_refused(tmp_path, rows):
    columns = [pa.array(column) for column in zip(*values(rows), strict=True)]
    columns[14] = pa.array([float(1 << 30)] * len(rows), pa.float32())
    pq.write_table(pa.table(columns, HEADER), tmp_path / "log.parquet")
    with pytest.raises(InputError, match=r"row 1: cat_0 .* has lost digits"):
        reading.parse(tmp_path / "log.parquet", "criteo")
