import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from hpcrec.cli.main import main
from hpcrec.data.raw import blocks, prepare, spill
from hpcrec.lock import output_folder
from tests.launch import HPCREC, run

SPLITS = ("train", "validation", "test")


def prepare_to(out, *arguments):
    return main(["prepare", "criteo", *map(str, arguments), "--out", str(out)])


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def split_rows(folder):
    return [sum(part["rows"] for part in manifest(folder)["splits"][split]) for split in SPLITS]


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize(("threshold", "max_size"), [(1, None), (3, None), (2, 12), (1, 2)])
def test_equals_pandas(raw_log, tmp_path, monkeypatch, threshold, max_size):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 100_000)
    monkeypatch.setattr(spill.Spill, "_FILE_ROWS", 700)
    monkeypatch.setattr(prepare, "_GROUP_ROWS", 300)
    monkeypatch.setattr(prepare, "_GROUPS_PER_PART", 4)
    flags = ["--freq_threshold", threshold, *(["--max-size", max_size] if max_size else [])]
    assert prepare_to(tmp_path, raw_log, "--split", "0.7,0.1,0.2", *flags) == 0
    assert split_rows(tmp_path) == [2800, 400, 801]
    assert len(manifest(tmp_path)["splits"]["train"]) == 3
    assert {path.name for path in tmp_path.iterdir()} == {*SPLITS, "vocabulary", "manifest.json"}

    found = pd.concat([pd.read_parquet(tmp_path / split) for split in SPLITS])
    raw = pd.read_csv(raw_log, sep="\t", names=found.columns, dtype=str)
    assert found["label"].tolist() == raw["label"].astype(int).tolist()
    for feature in manifest(tmp_path)["dense"]:
        logs = np.log1p(raw[feature["name"]].astype(float).fillna(0).clip(lower=0))
        mean, std = logs[:2800].mean(), logs[:2800].std()
        assert (feature["mean"], feature["std"]) == pytest.approx((mean, std))
        np.testing.assert_allclose(found[feature["name"]], (logs - mean) / std, atol=1e-5)
    for feature in manifest(tmp_path)["categorical"]:
        column = raw[feature["name"]]
        counts = (
            column[:2800].value_counts().sort_index().sort_values(ascending=False, kind="stable")
        )
        kept = counts[counts >= threshold].index[: max_size and max_size - 2]
        ids = column.map({value: i + 2 for i, value in enumerate(kept)}).fillna(1)
        ids = ids.where(column.notna(), 0).astype(int)
        assert found[feature["name"]].tolist() == ids.tolist()
        assert feature["size"] == len(kept) + 2
        assert pq.read_table(tmp_path / f"vocabulary/{feature['name']}.parquet").to_pydict() == {
            "value": [None, None, *kept],
            "count": np.bincount(ids[:2800], minlength=feature["size"]).tolist(),
        }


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

    gap = tmp_path / "day_8", tmp_path / "day_10"
    assert prepare_to(tmp_path / "gap", *gap) == 2
    assert "day_9 is missing" in capsys.readouterr().err
    assert prepare_to(tmp_path / "gap", *gap, "--allow-missing-days") == 0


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


def test_other_peoples_folders_are_never_replaced(raw_log, encoded, capsys):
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


def test_a_log_given_twice_or_as_parquet_is_refused(raw_log, prepared, tmp_path, capsys):
    assert prepare_to(tmp_path, raw_log, raw_log) == 2
    assert "given twice" in capsys.readouterr().err
    assert prepare_to(tmp_path, prepared / "train/part_0.parquet") == 2
    assert "is Parquet" in capsys.readouterr().err


@pytest.mark.parametrize(
    "left", [[".preparing/spill_0"], [".preparing/manifest.json", "train/part_7.parquet"]]
)
def test_leftovers_of_a_killed_run_are_cleared(raw_log, prepared, tmp_path, left):
    for path in (tmp_path / name for name in [".lock", *left]):
        path.parent.mkdir(exist_ok=True)
        path.write_text("stale")
    assert prepare_to(tmp_path, raw_log, "--split", "0.8,0.1,0.1") == 0
    assert contents(tmp_path) == contents(prepared)


def test_under_mpirun_the_dataset_is_the_same(raw_log, prepared, tmp_path):
    command = ["prepare", "criteo", raw_log, "--out", tmp_path, "--split", "0.8,0.1,0.1"]
    assert run([*HPCREC, *command], ranks=2).stdout.count("Prepared") == 1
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
