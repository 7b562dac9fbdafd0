import json

import pandas as pd
import pytest

from hpcrec.cli.main import main
from hpcrec.prepare.clicks import parts
from hpcrec.prepare.vocabulary import files as vocabulary_files
from hpcrec.schema import CRITEO_CATEGORICAL, CRITEO_DENSE
from hpcrec.storage.lock import output_folder
from tests.prepare.checking import (
    SPLITS,
    assert_equals_pandas,
    contents,
    manifest,
    prepare_to,
    split_rows,
    stored_rows,
)

SPLIT = ("--split", "0.8,0.1,0.1")


def read_raw(path):
    return pd.read_csv(
        path, sep="\t", names=["label", *CRITEO_DENSE, *CRITEO_CATEGORICAL], dtype=str
    )


@pytest.mark.parametrize(("threshold", "max_size"), [(1, None), (3, None), (2, 12), (1, 2)])
def test_equals_pandas(raw_log, tmp_path, monkeypatch, threshold, max_size):
    monkeypatch.setattr(parts, "_GROUP_ROWS", 256)
    monkeypatch.setattr(parts, "_FEWEST_PARTS", 3)
    monkeypatch.setattr(vocabulary_files, "_GROUP_ROWS", 500)
    flags = ["--freq_threshold", threshold, *(["--max-size", max_size] if max_size else [])]
    assert prepare_to(tmp_path, raw_log, "--split", "0.7,0.1,0.2", "--memory", "5M", *flags) == 0
    assert split_rows(tmp_path) == [2800, 400, 801]
    assert len(manifest(tmp_path)["splits"]["train"]) == 3
    assert {path.name for path in tmp_path.iterdir()} == {*SPLITS, "vocabulary", "manifest.json"}
    assert_equals_pandas(tmp_path, read_raw(raw_log), 2800, threshold, max_size)


def test_it_ends_with_a_table(raw_log, tmp_path, capsys):
    assert prepare_to(tmp_path, raw_log, *SPLIT, "--freq-threshold", 2) == 0
    lines = {
        line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.split("\n") if line
    }
    train = read_raw(raw_log)[:3200]
    assert lines["train"] == ["3,200", f"{train['label'].astype(int).mean():.2%}"]
    assert lines["int_1"] == [f"{train['int_1'].isna().mean():.2%}"]
    counts = train["cat_3"].value_counts()
    size, once = (counts > 1).sum() + 2, (counts == 1).sum()
    shares = train["cat_3"].isna().mean(), once / 3200, once / len(counts)
    assert lines["cat_3"] == [f"{size:,}", *(f"{share:.2%}" for share in shares), "24"]


def test_the_recipe_of_hugectr_takes_no_logarithm(raw_log, tmp_path, capsys):
    steps = "fill-zero,clip-zero,standardize"
    assert prepare_to(tmp_path / "a", raw_log, *SPLIT, "--dense-transform", steps) == 0
    assert_equals_pandas(tmp_path / "a", read_raw(raw_log), 3200, scale=lambda x: x.clip(lower=0))
    assert prepare_to(tmp_path / "b", raw_log, "--dense-transform", "none") == 0
    numbers = read_raw(raw_log)["int_1"].astype(float).fillna(0)
    assert stored_rows(tmp_path / "b")["int_1"].tolist() == numbers.tolist()
    assert prepare_to(tmp_path / "c", raw_log, "--dense-transform", "log1p") == 2
    assert "clip-zero" in capsys.readouterr().err


def test_hashing_bounds_the_tables_and_keeps_equal_values_together(raw_log, tmp_path):
    assert prepare_to(tmp_path, raw_log, "--split", "1", "--hash-buckets", 50) == 0
    raw, found = read_raw(raw_log), stored_rows(tmp_path)
    assert max(feature["size"] for feature in manifest(tmp_path)["categorical"]) == 50
    assert found["cat_3"].groupby(raw["cat_3"]).nunique().max() == 1
    assert ((found["cat_3"] == 0) == raw["cat_3"].isna()).all()
    values_per_id = raw["cat_3"].groupby(found["cat_3"]).nunique()[1:]
    assert values_per_id.max() < 2 * values_per_id.mean()


def test_shuffling_moves_only_training_rows(raw_log, prepared, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "_GROUP_ROWS", 256)
    monkeypatch.setattr(parts, "_FEWEST_PARTS", 3)
    for name, flags in {"a": [], "b": ["--memory", "3M"], "c": ["--seed", 1]}.items():
        assert prepare_to(tmp_path / name, raw_log, *SPLIT, "--shuffle", *flags) == 0
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")
    plain, shuffled = stored_rows(prepared).to_numpy(), stored_rows(tmp_path / "a").to_numpy()
    assert (plain[3200:] == shuffled[3200:]).all()
    assert sorted(plain.tolist()) == sorted(shuffled.tolist())
    assert (plain[:3200] == shuffled[:3200]).all(axis=1).sum() < 9


def test_bad_rows_are_named_or_set_aside(raw_log, prepared, tmp_path, capsys):
    lines, bad = raw_log.read_text().splitlines(), {1: "1\t2", 2500: "x" + "\t1" * 39, 4004: '"'}
    for number, line in bad.items():
        lines.insert(number - 1, line)
    (log := tmp_path / "log").write_text("\r\n".join(lines))
    out = tmp_path / "out"
    assert prepare_to(out, log, *SPLIT, "--memory", "4M") == 2
    assert "--bad-rows skip" in capsys.readouterr().err
    assert prepare_to(out, log, *SPLIT, "--memory", "4M", "--bad-rows", "skip") == 0
    assert "Skipped 3 bad rows" in capsys.readouterr().out
    kept = map(json.loads, (out / "bad_rows.jsonl").read_text().splitlines())
    assert {row["line"]: row["text"] for row in kept} == bad
    assert stored_rows(out).equals(stored_rows(prepared))
    assert prepare_to(out, raw_log, "--overwrite") == 0
    assert not (out / "bad_rows.jsonl").exists()


def test_a_dry_run_estimates_and_writes_nothing(raw_log, prepared, tmp_path, capsys):
    assert prepare_to(tmp_path / "out", raw_log, "--dry-run") == 0
    assert not (tmp_path / "out").exists()
    said = capsys.readouterr().out
    assert "about 4,001 rows" in said
    output = float(said.partition("Output: about ")[2].split()[0]) * 1e6
    assert output == pytest.approx(sum(map(len, contents(prepared).values())), rel=0.4)


def test_a_column_that_is_always_missing_or_constant_is_harmless(tmp_path):
    (tmp_path / "log").write_text(("1\t7" + "\t" * 38 + "\n") * 50)
    assert prepare_to(tmp_path / "out", tmp_path / "log") == 0
    assert not pd.read_parquet(tmp_path / "out/train").iloc[:, 1:].to_numpy().any()


@pytest.mark.parametrize(
    ("flags", "rows"),
    [
        ([], [3426, 287, 288]),
        (["--split", "0.5,0.5"], [2000, 2001, 0]),
        (["--split", "1"], [4001, 0, 0]),
    ],
)
def test_splits(raw_log, tmp_path, flags, rows):
    assert prepare_to(tmp_path, raw_log, *flags) == 0
    assert split_rows(tmp_path) == rows


def test_days_go_in_numeric_order_and_the_last_is_halved(raw_log, tmp_path, capsys):
    lines = raw_log.read_text().splitlines(keepends=True)
    for day, start, end in ((8, 0, 100), (9, 100, 300), (10, 300, 340)):
        (tmp_path / f"day_{day}").write_text("".join(lines[start:end]))
    assert prepare_to(tmp_path / "out", *sorted(tmp_path.glob("day_*"))) == 0
    assert split_rows(tmp_path / "out") == [300, 20, 20]
    labels = pd.read_parquet(tmp_path / "out/train")["label"].tolist()
    assert labels == [int(line[0]) for line in lines[:300]]

    assert prepare_to(tmp_path / "whole", *tmp_path.glob("day_*"), "--last-day", "validation") == 0
    assert split_rows(tmp_path / "whole") == [300, 40, 0]

    gap = tmp_path / "day_8", tmp_path / "day_10"
    assert prepare_to(tmp_path / "gap", *gap) == 2
    assert "day_9 is missing" in capsys.readouterr().err
    assert prepare_to(tmp_path / "gap", *gap, "--allow-missing-days") == 0


def test_a_folder_holds_only_logs(raw_log, prepared, tmp_path, capsys):
    for name, content in {"day_0": None, "day_2": None, "README": "Two days"}.items():
        (tmp_path / name).write_text(content or raw_log.read_text())
    assert prepare_to(tmp_path / "out", tmp_path) == 2
    assert "README lies among day_N files" in capsys.readouterr().err
    (tmp_path / "out").symlink_to(prepared)
    assert prepare_to(tmp_path / "other", tmp_path) == 2
    assert "out holds a prepared dataset" in capsys.readouterr().err


def test_a_dataset_is_replaced_only_when_asked_and_only_by_a_whole_one(raw_log, tmp_path, capsys):
    out, bad = tmp_path / "out", tmp_path / "bad.tsv"
    bad.write_text(raw_log.read_text() + "1\t2\n")
    assert prepare_to(out, bad) == 2
    assert not out.exists()
    assert prepare_to(out, raw_log) == 0
    before = contents(out)
    assert prepare_to(out, raw_log, "--split", "1") == 2
    assert "--overwrite" in capsys.readouterr().err
    assert prepare_to(out, bad, "--overwrite") == 2
    assert contents(out) == before
    assert prepare_to(out, raw_log, "--split", "1", "--overwrite") == 0
    assert split_rows(out) == [4001, 0, 0]
    assert not list((out / "test").iterdir())


@pytest.mark.parametrize("files", [[], ["manifest.json", "vocabulary/words.txt"]])
def test_other_peoples_folders_are_never_replaced(raw_log, encoded, capsys, files):
    for path in (encoded / name for name in files):
        path.parent.mkdir(exist_ok=True)
        path.write_text('{"format": "theirs"}')
    before = contents(encoded)
    (encoded / ".preparing").mkdir()
    assert prepare_to(encoded, raw_log, "--overwrite") == 2
    assert "not from `prepare`" in capsys.readouterr().err
    assert contents(encoded) == before


def test_a_folder_in_use_is_left_alone(raw_log, tmp_path, capsys):
    with output_folder(tmp_path):
        assert prepare_to(tmp_path, raw_log) == 2
    assert "another job is writing" in capsys.readouterr().err
    assert prepare_to(tmp_path, raw_log) == 0


def test_overwriting_a_linked_split_keeps_what_it_led_to(raw_log, tmp_path):
    assert prepare_to(tmp_path / "out", raw_log) == 0
    (tmp_path / "out/train").rename(tmp_path / "scratch")
    (tmp_path / "out/train").symlink_to(tmp_path / "scratch")
    assert prepare_to(tmp_path / "out", raw_log, "--overwrite") == 0
    assert contents(tmp_path / "scratch") == contents(tmp_path / "out/train") != {}


def test_a_log_given_twice_or_already_encoded_is_refused(raw_log, prepared, tmp_path, capsys):
    assert prepare_to(tmp_path, raw_log, raw_log) == 2
    assert "given twice" in capsys.readouterr().err
    assert prepare_to(tmp_path, prepared / "train/part_0.parquet") == 2
    assert "already encoded" in capsys.readouterr().err


@pytest.mark.parametrize(
    "left", [[".preparing/spill_0"], [".preparing/manifest.json", "train/part_7.parquet"]]
)
def test_leftovers_of_a_killed_run_are_cleared(raw_log, prepared, tmp_path, left):
    for path in (tmp_path / name for name in [".lock", *left]):
        path.parent.mkdir(exist_ok=True)
        path.write_text("stale")
    assert prepare_to(tmp_path, raw_log, "--split", "0.8,0.1,0.1") == 0
    assert contents(tmp_path) == contents(prepared)


def test_synth_follows_its_seed_and_keeps_existing_files(tmp_path):
    def synth(name, *flags):
        status = main(["synth", "criteo", str(tmp_path / name), "--rows", "70", *flags])
        return status, pd.read_csv(tmp_path / name, sep="\t", header=None, dtype=str)

    _, first = synth("a.tsv")
    assert first.shape == (70, 40)
    assert synth("b.gz")[1].equals(first)
    status, kept = synth("a.tsv", "--seed", "1")
    assert status == 2
    assert kept.equals(first)
    assert not synth("a.tsv", "--seed", "1", "--overwrite")[1].equals(first)
