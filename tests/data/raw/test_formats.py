"""Containers and dialects: every way to save one table gives the same rows."""

import csv
import gzip
import io
import json
import lzma
import pickle
import random
import tarfile
import zipfile

import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pytest

from hpcrec.data.raw.own_tables import NameFinder
from hpcrec.data.raw.pieces import cut_into_pieces, read_piece
from hpcrec.data.raw.text.layout import find_layout
from hpcrec.errors import InputError
from tests.data.raw import reading
from tests.data.raw.reading import parse, text

COLUMNS = {"label": "y", "dense": ("price",), "categorical": ("user",)}
ROWS = [[i % 2, None if i == 3 else i / 4, f"u{i % 7}"] for i in range(40)]
FRAME = pd.DataFrame(ROWS, columns=["y", "price", "user"])
CSV = FRAME.to_csv(index=False).encode()
CELLS = [line.split(",") for line in CSV.decode().splitlines()]


def zipped(files):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return out.getvalue()


def tarred(files, mode="w"):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return out.getvalue()


def by_arrow(write, **options):
    write(pa.table(FRAME), out := pa.BufferOutputStream(), **options)
    return out.getvalue().to_pybytes()


def as_stream(table, out):
    with pa.ipc.new_stream(out, table.schema) as writer:
        writer.write_table(table, 7)


JSON = FRAME.to_json(orient="records", lines=True).encode()
FILES = {
    "log.csv.zip": zipped({"logs/log.csv": CSV, "__MACOSX/._log.csv": b"\0", "README": b"Hello"}),
    "log.csv.xz": lzma.compress(CSV),
    "log.csv.lz4": pa.compress(CSV, "lz4", asbytes=True),
    "log.tar": tarred({"./log.csv": CSV}),
    "log.tar.gz": tarred({"readme.txt": b"Hello", "log.csv": CSV}, "w:gz"),
    "log.tgz": tarred({"log.csv": CSV}, "w:gz"),
    "log.tar.xz": tarred({"log.csv": CSV}, "w:xz"),
    "log.feather": by_arrow(pyarrow.feather.write_feather, chunksize=7),
    "data-00000.arrow": by_arrow(as_stream),
    "000000_0": by_arrow(pyarrow.orc.write_table),
    "log.jsonl": JSON,
    "part-0.json.gz": gzip.compress(JSON.replace(b'"price":null,', b"")),  # As Spark does.
    "hive": text(CELLS, "\x01").encode(),
    "spaces.txt": text(CELLS, " ").encode(),
    "ratings.dat": text(CELLS, "::").encode(),
    "r.txt": b'"y" "price" "user"\n'
    + "".join(
        f'"{i}" {y} {p or "NA"} "{u}"\n' for i, (y, p, u) in enumerate(CELLS[1:], 1)
    ).encode(),
}


def parse_bytes(folder, name, content, **flags):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return parse(folder / name, "table", **COLUMNS | flags)


@pytest.mark.parametrize("block_bytes", [100, 1 << 20])
@pytest.mark.parametrize("name", FILES)
def test_every_container_gives_the_same_rows(tmp_path, monkeypatch, name, block_bytes):
    monkeypatch.setattr(reading, "BLOCK_BYTES", block_bytes)
    assert parse_bytes(tmp_path, name, FILES[name]) == ROWS


@pytest.mark.parametrize("name", [*FILES][:11])
def test_a_truncated_container_is_refused(tmp_path, name):
    kept = 700 if name == "log.tar" else len(FILES[name]) - 20
    with pytest.raises(InputError, match="truncated"):
        parse_bytes(tmp_path, name, FILES[name][:kept])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.zip", zipped({"train.csv": CSV, "test.csv": CSV}), "train.csv and test.csv. Unpack"),
        ("a.tar.gz", tarred({"a.csv": CSV, "b.csv": CSV}, "w:gz"), "a.csv and b.csv. Unpack"),
        ("a.zip", zipped({"a.feather": FILES["log.feather"]}), "packed Feather"),
        ("a.xlsx", zipped({"xl/workbook.xml": b"<x/>"}), "an Excel workbook"),
        ("a.csv", gzip.compress(CSV), "gzip.* end its name in .gz"),
        ("a.pkl", pickle.dumps(ROWS), "a Python pickle"),
        ("a.ffm", "0 0:34:1 1:84:1\n1 0:25:1 1:40:1\n", "is in libffm"),
        ("a.svm", "-1 3:1 9:0.5\n+1 4:1 7:1\n", "is in LIBSVM"),
        ("a.vw", "1 |u a |i b\n-1 |u c |i d\n", "is in Vowpal Wabbit"),
        ("a.json", FRAME.to_json(orient="records"), "Write JSON lines"),
        ("a.json", FRAME.to_json(), "Write JSON lines"),
        ("a.json", json.dumps(FRAME.to_dict("records"), indent=1), "Write JSON lines"),
        ("a.jsonl", JSON + b"[1]\n", "line 41: this is no JSON object"),
        ("a.csv", text(CELLS, "~"), "no column y.*--columns.*--separator"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_other_formats_are_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        parse_bytes(tmp_path, name, content)


def test_json_keeps_large_ids_and_finds_late_keys(tmp_path):
    lines = '{"y": 0, "user": 18446744073709551617}\n' * 30_000 + '{"y":1,"user":"a","price":2}'
    rows = parse_bytes(tmp_path, "a.jsonl", lines)
    assert rows[-2:] == [[0, None, "18446744073709551617"], [1, 2, "a"]]


@pytest.mark.parametrize(
    ("between", "flag"),
    [(",", None), ("::", None), (" ", "space"), ("\x01", r"\001"), ("||", "||"), ("§", "§")],
)
def test_columns_and_separator_name_what_a_file_does_not(tmp_path, between, flag):
    flags = {"columns": tuple(CELLS[0]), "separator": flag}
    assert parse_bytes(tmp_path, "a", text(CELLS[1:], between), **flags) == ROWS
    assert parse_bytes(tmp_path, "a", text([row[::-1] for row in CELLS], between), **flags) == ROWS
    quoted = text([["1", "2", f'"a{between}b"']] * 2, between)
    assert parse_bytes(tmp_path, "a", quoted, **flags) == [[1, 2, f"a{between}b"]] * 2
    with pytest.raises(InputError, match="4 columns, and --columns names 3"):
        parse_bytes(tmp_path, "a", text([[*row, "1"] for row in CELLS[1:]], ","), **flags)


@pytest.mark.parametrize(
    ("cell", "between", "value", "flag"),
    [
        ('"two\nlines"', ",", "two\nlines", None),
        ('"a 24\\" screen, new"', ",", 'a 24" screen, new', "backslash"),
        ('"Best" of the year', "\t", '"Best" of the year', "none"),
        ('"Best', "\t", '"Best', "none"),
        ('"a\n1,2,b"', ",", "a\n1,2,b", "double"),
    ],
)
def test_quoting_is_told_from_the_first_lines_or_by_a_flag(tmp_path, cell, between, value, flag):
    odd, plain = text([["1", "2", cell]] * 2, between), text(CELLS[1:], between)
    header = text(CELLS[:1], between)
    if flag != "double":
        assert parse_bytes(tmp_path, "a", header + odd + plain) == [[1, 2, value]] * 2 + ROWS
    late = header + text([["0", "0", "x" * 2000]] * 600, between) + odd
    if flag is not None:
        with pytest.raises(InputError, match=f"line 602: .*--quotes {flag}"):
            parse_bytes(tmp_path, "a", late)
    assert parse_bytes(tmp_path, "a", late, quotes=flag)[600:] == [[1, 2, value]] * 2


def test_stray_quotes_swallow_no_rows(tmp_path):
    with pytest.raises(InputError, match="line 2: a quote is not closed"):
        parse_bytes(tmp_path, "a.csv", 'y,price,user\n1,1,"a\n0,2,b\n1,3,24"\n')
    rows = parse_bytes(tmp_path, "a.csv", 'y,price,user\n1,1,"a, b"\n0,2,"b\n1,3,24"\n')
    assert rows == [[1, 1, "a, b"], [0, 2, "b\n1,3,24"]]  # This file does quote its cells.


def test_rows_that_span_lines_survive_any_cut(tmp_path):
    """Python's csv module writes them."""
    draw, path = random.Random(0), tmp_path / "a.csv"
    for _ in range(40):
        alphabet = ["a", "b", "b", '"', "\n", "\r\n", ","]
        cells = ["".join(draw.choices(alphabet, k=draw.randrange(5))) for _ in range(60)]
        rows = [[str(i), *cells[3 * i : 3 * i + 3]] for i in range(20)]
        with path.open("w", newline="") as file:
            ending, quoting = draw.choice(["\n", "\r\n"]), draw.choice([0, csv.QUOTE_ALL])
            csv.writer(file, lineterminator=ending, quoting=quoting).writerows([[*"nabc"], *rows])
        layout, found, lines = find_layout(path, NameFinder((*"nabc",))), [], 0
        for piece in cut_into_pieces(layout, draw.randrange(5, 60)):
            for block in read_piece(piece, draw.randrange(3, 40)):
                assert not block.faults
                columns = (column.to_arrow().to_pylist() for column in block.columns)
                found, lines = (
                    [*found, *map(list, zip(*columns, strict=True))],
                    lines + block.line_count,
                )
        assert found == rows
        assert lines == len(path.read_bytes().splitlines())
