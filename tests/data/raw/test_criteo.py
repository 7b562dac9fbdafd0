import bz2
import gzip
import re

import numpy as np
import pytest

from hpcrec.data.raw import blocks
from hpcrec.data.raw.criteo import read_criteo
from hpcrec.errors import InputError

HEADER = ["label", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]


@pytest.fixture(params=[2000, blocks.BLOCK_BYTES], ids=["many blocks", "one block"], autouse=True)
def block_size(request, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", request.param)


@pytest.fixture
def rows(raw_log):
    rows = [line.split("\t") for line in raw_log.read_text().splitlines()[:60]]
    rows[5][14], rows[6][14], rows[7][14] = "00000e10", "00000000", "12345678"
    return rows


def text(rows, separator="\t", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def each_cell(rows, change, columns=range(40)):
    return [[change(c) if i in columns else c for i, c in enumerate(row)] for row in rows]


def parse(path):
    parsed = []
    for block in read_criteo(path):
        dense = [[None if np.isnan(x) else x for x in row] for row in block.dense.T]
        categorical = zip(*(column.to_pylist() for column in block.categorical), strict=True)
        parsed += [[a, *b, *c] for a, b, c in zip(block.labels, dense, categorical, strict=True)]
    return parsed


def parse_text(tmp_path, content, name="log.txt"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return parse(tmp_path / name)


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
    "numbered header": lambda rows: text([[str(i) for i in range(40)], *rows]),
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
        (lambda rows: text(rows) + "0" * 200_000, "line 61: longer than the limit"),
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
