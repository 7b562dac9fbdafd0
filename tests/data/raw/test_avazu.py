import pytest

from hpcrec.cli.main import main
from hpcrec.errors import InputError
from tests.data.raw.reading import each_cell, parse, text


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("avazu") / "train.csv"
    assert main(["synth", "avazu", str(path), "--rows", "40"]) == 0
    return [line.split(",") for line in path.read_text().splitlines()]


def numbered(rows):
    return [[str(i), *row] for i, row in enumerate(rows)]


SPELLINGS = {
    "clean": lambda table: text(table, ","),
    "tabs, no header": lambda table: text(table[1:]),
    "no id, no header": lambda table: text([row[1:] for row in table[1:]]),
    "index": lambda table: text([["", *table[0]], *numbered(table[1:])], ","),
    "index, no header": lambda table: text(numbered(table[1:]), ","),
    "numbered header": lambda table: text([[str(i) for i in range(24)], *table[1:]]),
    "upper case": lambda table: text(table, ";").upper(),
    "floats": lambda table: text([table[0], *each_cell(table[1:], lambda c: c + ".0", (1, 3, 20))]),
    "ids from a spreadsheet": lambda table: text(each_cell(table[1:], lambda _: "1.0E+19", (0,))),
    "reversed": lambda table: text([row[::-1] for row in table]),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_rows(tmp_path, table, spelling):
    (path := tmp_path / "log").write_text(SPELLINGS[spelling](table))
    expected = [[int(row[1]), *map(float, row[16:]), *row[3:16]] for row in table[1:]]
    assert parse(path, "avazu") == expected
    assert parse(path, "avazu", all_categorical=True) == [[int(r[1]), *r[3:]] for r in table[1:]]


@pytest.mark.parametrize("first", [0, 1])
def test_the_test_file_is_named_as_unlabelled(tmp_path, table, first):
    (path := tmp_path / "test").write_text(text([[row[0], *row[2:]] for row in table[first:]]))
    with pytest.raises(InputError, match="unlabelled"):
        parse(path, "avazu")
    scored = parse(path, "avazu", needs_label=False, all_categorical=True)
    assert scored == [row[3:] for row in table[1:]]
