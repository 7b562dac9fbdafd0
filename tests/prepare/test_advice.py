"""Labels as other tools write them, and advice that loses no class of rows."""

import pytest

from tests.prepare.checking import manifest, prepare_to, stored_rows

SKIP = ("--bad-rows", "skip")


def prepare(folder, labels, *flags, prices=None):
    rows = zip(labels, prices or ["1"] * len(labels), strict=True)
    (log := folder / "log.csv").write_text("y,price\n" + "".join(f"{y},{p}\n" for y, p in rows))
    return prepare_to(folder / "out", log, "--label=y", "--dense=price", *flags, layout="table")


@pytest.mark.parametrize("words", ["-1 1", "-1.0 +1", "f t", "FALSE TRUE", "No Yes", "n y"])
def test_two_words_for_the_labels(tmp_path, words):
    labels = [0, 1, 0, 0, 1] * 4
    assert prepare(tmp_path, [words.split()[label] for label in labels]) == 0
    assert stored_rows(tmp_path / "out")["label"].tolist() == labels


def test_minus_one_beside_zero_is_no_negative(tmp_path):
    assert prepare(tmp_path, [0, 1, -1, 0, 1] * 4) == 2
    assert prepare(tmp_path, [0, 1, -1, 0, 1] * 4, *SKIP) == 0
    assert manifest(tmp_path / "out")["statistics"]["skipped_rows"] == 4


def test_a_new_day_may_have_other_labels(tmp_path):
    assert prepare(tmp_path, [0, 1] * 5) == 0
    (tmp_path / "new.txt").write_text("1::2\n-1::3\n" * 5)
    flags = "--extend", tmp_path / "out", "--columns", "y,price"
    assert prepare_to(tmp_path / "new", tmp_path / "new.txt", *flags, layout="table") == 0
    assert stored_rows(tmp_path / "new")["label"].tolist() == [1, 0] * 5


@pytest.mark.parametrize(
    ("labels", "prices", "lost"),
    [
        ([1, 1, 1, 2] * 5, None, "5 rows, and leave only rows of one label"),
        ([0, 0, 0, 1] * 5, ["1", "1", "1", "$9"] * 5, "5 rows, and leave only rows of one label"),
        ([0, 1] * 10, ["1", "1", *["$9"] * 18], "18 of 20 rows"),
    ],
)
def test_skipping_is_neither_advised_nor_done_where_it_spoils(
    tmp_path, capsys, labels, prices, lost
):
    assert prepare(tmp_path, labels, prices=prices) == 2
    assert "--bad-rows" not in capsys.readouterr().err
    assert prepare(tmp_path, labels, *SKIP, prices=prices) == 2
    assert f"--bad-rows skip would drop {lost}. The first is" in capsys.readouterr().err


def test_skipping_is_advised_for_a_damaged_row(tmp_path, capsys):
    assert prepare(tmp_path, [0, 1] * 10, prices=["x", *["1"] * 19]) == 2
    assert "--bad-rows skip" in capsys.readouterr().err
