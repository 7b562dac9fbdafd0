"""Session logs that come split keep their splits."""

import json

import pytest

from hpcrec.cli.main import main
from tests.histories import made_up_histories, write_lines
from tests.prepare.sessions.test_histories import SPLITS, TABLE, prepare, stored, write_table

LOG = made_up_histories()


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"


def write_sessions(logs, names):
    """The first file's sessions are the latest, and every file lists its clicks backwards."""
    parts = [dict([*LOG.items()][i :: len(names)]) for i in range(len(names))]
    for month, (name, part) in enumerate(zip(names, parts, strict=True)):
        events = [
            (user, item, 1_700_000_000 - 3_000_000 * month + place)
            for user, items in part.items()
            for place, item in enumerate(items)
        ]
        write_table(logs / name, events[::-1])
    return parts


def test_each_session_stays_in_the_split_of_its_file(logs):
    parts = write_sessions(logs, ["train.csv", "valid.csv", "test.csv"])
    assert prepare(logs, f"{TABLE} --time at") == 0
    known = {item for items in parts[0].values() for item in items}
    for split, part in zip(SPLITS, parts, strict=True):
        expected = {user: [i if i in known else None for i in own] for user, own in part.items()}
        assert stored(logs.parent / "data", split) == expected
    assert json.loads((logs.parent / "data/sessions.json").read_text())["split"] == "given"


def test_a_history_goes_on_in_later_files(logs):
    for name, own in zip(SPLITS, (slice(-2), slice(-2, -1), slice(-1, None)), strict=True):
        write_lines(logs / f"{name}.txt", {user: items[own] for user, items in LOG.items()})
    assert prepare(logs) == 0
    assert (
        prepare(write_lines(logs.parent / "all.txt", LOG), "sequences --freq-threshold 1", "b") == 0
    )
    for split in SPLITS:
        assert stored(logs.parent / "data", split) == stored(logs.parent / "b", split)


def test_files_that_repeat_the_histories_are_refused(logs, capsys):
    write_lines(logs / "train.txt", {user: items[:-1] for user, items in LOG.items()})
    write_lines(logs / "test.txt", LOG)
    assert prepare(logs) == 2
    assert "the test files repeat the training events" in capsys.readouterr().err


@pytest.mark.parametrize("source", ["train", "test"])
def test_validation_takes_whole_sessions(logs, source):
    parts = dict(
        zip(("train", "test"), write_sessions(logs, ["train.csv", "test.csv"]), strict=True)
    )
    assert prepare(logs, f"{TABLE} --time at --validation-from {source}") == 0
    found = {split: stored(logs.parent / "data", split) for split in SPLITS}
    assert found["valid"] and found["valid"].keys() < parts[source].keys()
    for split, part in parts.items():
        assert found[split].keys() == part.keys() - found["valid"].keys()


def test_a_log_without_validation_files_trains(logs, capsys):
    _, test = write_sessions(logs, ["train.csv", "test.csv"])
    assert prepare(logs, f"{TABLE} --time at") == 0
    assert "a tenth of the training sessions" in capsys.readouterr().out
    flags = ["--dense-backend", "mpi", "--embedding-dim", "8", "--epochs", "1", "--max-steps", "1"]
    run, data = logs.parent / "run", logs.parent / "data"
    assert main(["train", *flags, "--dataset-dir", str(data), "--out", str(run)]) == 0
    assert json.loads((run / "summary.json").read_text())["test"]["samples"] == len(test)


@pytest.mark.parametrize(
    ("names", "flags", "words"),
    [
        ("train.csv test.csv", "--split 0.8,0.1,0.1", "but --split splits all rows again"),
        ("train.csv test.csv", "--split leave-one-out", "but --split splits all rows again"),
        ("clicks.csv test.csv", "", "test.csv is named like test rows, but no file"),
    ],
)
def test_test_rows_are_never_split_again_in_silence(logs, capsys, names, flags, words):
    write_sessions(logs, names.split())
    assert prepare(logs, f"{TABLE} --time at {flags}") == 0
    assert words in capsys.readouterr().err
