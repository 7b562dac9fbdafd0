"""Logs that come split keep their splits."""

import pandas as pd
import pytest

from tests.prepare.checking import SPLITS, manifest, prepare_to, split_rows, stored_rows, vocabulary

COLUMNS = ("--label", "y", "--dense", "n", "--categorical", "file", "--dense-transform", "none")


def write(folder, sizes):
    """Each row holds its own number, and its file's name."""
    first = 0
    for name, rows in sizes.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        numbers = pd.Series(range(first, first := first + rows))
        pd.DataFrame({"y": numbers % 3 // 2, "n": numbers, "file": name}).to_csv(folder / name)


def prepare(folder, *arguments):
    return prepare_to(folder / "out", *arguments, *COLUMNS, layout="table")


def numbers(folder, split):
    return stored_rows(folder / "out", [split])["int_0"].astype(int).tolist()


@pytest.mark.parametrize(
    "names",
    [
        ("train.csv", "valid.csv", "test.csv"),
        ("Training.csv.gz", "dev.csv", "TEST.csv"),
        ("train/ab_test.csv", "val/part-0.csv", "test/part-0.csv"),
        ("ads_train_v2.csv", "adsValidation.csv", "ads.test.csv"),
        ("train-00000-of-00001.csv", "split=val/0.csv", "test1.csv"),
    ],
)
def test_names_of_files_and_folders_are_honoured(tmp_path, names):
    write(tmp_path / "test", dict(zip(names, (14, 4, 3), strict=True)))
    assert prepare(tmp_path, tmp_path / "test") == 0
    assert [numbers(tmp_path, s) for s in SPLITS] == [[*range(14)], [14, 15, 16, 17], [18, 19, 20]]
    assert vocabulary(tmp_path / "out", "cat_0")["value"] == [None, None, names[0]]


def test_flags_outrank_names(tmp_path):
    write(tmp_path, {"test.csv": 5, "b.csv": 6, "train.csv": 4, "c.csv": 3})
    flags = ["--test", tmp_path / "c.csv", "--validation", tmp_path / "train.csv"]
    assert prepare(tmp_path, *flags, "--train", tmp_path / "test.csv", tmp_path / "b.csv") == 0
    assert split_rows(tmp_path / "out") == [11, 4, 3]
    assert prepare(tmp_path, tmp_path / "b.csv", *flags, "--overwrite") == 0
    assert split_rows(tmp_path / "out") == [6, 4, 3]


def test_one_file_named_train_is_split(tmp_path):
    write(tmp_path, {"train.csv": 20})
    assert prepare(tmp_path, tmp_path / "train.csv") == 0
    assert split_rows(tmp_path / "out") == [16, 2, 2]


def test_split_takes_row_counts_and_splits_again_with_a_warning(tmp_path, capsys):
    write(tmp_path / "logs", {"train.csv": 14, "test.csv": 7})
    assert prepare(tmp_path, tmp_path / "logs", "--split", "80,10,10") == 2
    assert "the logs have 21" in capsys.readouterr().err
    assert prepare(tmp_path, tmp_path / "logs", "--split", "11,7,3") == 0
    assert "test.csv holds test rows, but --split" in capsys.readouterr().err
    assert split_rows(tmp_path / "out") == [11, 7, 3]


def test_validation_rows_are_set_aside_only_when_asked_for(tmp_path, capsys):
    write(logs := tmp_path / "logs", {"train.csv": 20, "test.csv": 7})
    assert prepare(tmp_path, logs) == 0
    assert "--validation-from train or test" in capsys.readouterr().err
    assert split_rows(tmp_path / "out") == [20, 0, 7]
    assert prepare(tmp_path, logs, "--validation-from", "train", "--overwrite") == 0
    assert numbers(tmp_path, "validation") == [18, 19]


def test_the_test_rows_are_halved_at_random(tmp_path):
    write(logs := tmp_path / "logs", {"train.csv": 20, "test.csv": 70_001})  # Over one row group.
    halves = []
    for flags in (["--seed", 1], ["--seed", 1, "--memory", "2M"], ["--seed", 2]):
        assert prepare(tmp_path, logs, "--validation-from", "test", "--overwrite", *flags) == 0
        validation, test = numbers(tmp_path, "validation"), numbers(tmp_path, "test")
        assert len(validation) == 35_000 and sorted(validation + test) == [*range(20, 70_021)]
        assert 17_000 < sum(n % 2 for n in validation) < 18_000
        clicks = manifest(tmp_path / "out")["statistics"]["clicks"]
        assert clicks == {s: stored_rows(tmp_path / "out", [s])["label"].sum() for s in SPLITS}
        halves.append(validation)
    assert halves[0] == halves[1] != halves[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (".", "other.csv lies among files"),
        ("--train train.csv --test train.csv", "given twice"),
        ("other.csv --train train.csv", "in no split"),
        ("--test test.csv", "name the logs"),
        ("other.csv --validation-from test", "is for logs that come with --test"),
    ],
)
def test_refusals(tmp_path, monkeypatch, capsys, arguments, message):
    write(tmp_path / "logs", {"train.csv": 5, "test.csv": 5, "other.csv": 5})
    monkeypatch.chdir(tmp_path / "logs")
    assert prepare(tmp_path, *arguments.split()) == 2
    assert message in capsys.readouterr().err


def test_an_emptied_split_is_refused(tmp_path, capsys):
    write(logs := tmp_path / "logs", {"train.csv": 5, "valid.csv": 5, "test.csv": 0})
    assert prepare(tmp_path, logs) == 2
    assert "test.csv has no rows" in capsys.readouterr().err
