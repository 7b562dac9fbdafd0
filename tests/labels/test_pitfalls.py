"""Logs and settings that would train without an error, but not as their user meant."""

import json

import pytest

from hpcrec.cli.main import main
from tests.labels.shop import FLAGS, made_up, prepare
from tests.launch import summary

SMALL = "--model deepfm --embedding-dim 4 --hidden-layer-sizes 4 --dense-backend mpi"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Each group has one row."""
    folder = tmp_path_factory.mktemp("pitfalls")
    made_up(300).to_parquet(folder / "log.parquet")
    flags = [*FLAGS, "--group", "id"]
    assert prepare(folder / "log.parquet", folder / "data", *flags) == 0
    return folder / "data"


def train(data, run, flags=""):
    return main(f"train --dataset-dir {data} --out {run} {SMALL} {flags}".split())


@pytest.mark.parametrize(
    ("columns", "status", "words"),
    [
        ({}, 0, None),
        ({"item": "007", "past": [["7"]] * 50}, 0, "past has no value in common with item"),
        ({"past": None}, 0, "past is empty in every row"),
        ({"clicked": None}, 0, "No train row has a value in the label clicked"),
        ({"w": 0}, 2, "w is 0 in every row"),
    ],
)
def test_columns_that_teach_nothing_are_named(tmp_path, capsys, columns, status, words):
    made_up(50).assign(**columns).to_parquet(tmp_path / "log.parquet")
    assert prepare(tmp_path / "log.parquet", tmp_path / "data", *FLAGS) == status
    out, err = capsys.readouterr()
    assert words in out + err if words else not err


def test_a_watched_figure_that_cannot_steer_is_named(data, tmp_path, capsys):
    assert train(data, tmp_path / "a", "--lr-plateau-factor 0.5 --label-weights 0,1") == 2
    assert "--watch auroc:status" in capsys.readouterr().err
    assert train(data, tmp_path / "b", "--early-stopping-patience 1 --watch gauc") == 0
    assert "The GAUC of clicked is undefined on the validation rows" in capsys.readouterr().err


def test_a_run_reports_and_exports_what_it_measured(data, tmp_path, capsys):
    run = tmp_path / "run"
    assert train(data, run, "--watch Log-Loss --replicate-below 100") == 0
    out = capsys.readouterr().out
    assert "all replicated" in out and "hit rate" not in out

    assert main(["report", str(run)]) == 0
    assert "val log loss status" in capsys.readouterr().out

    assert main(f"export {run} --out {tmp_path}/int8 --quantize int8".split()) == 0
    measured = json.loads((tmp_path / "int8/model.json").read_text())["source"]["int8"]
    assert measured["float32"]["value"] == pytest.approx(summary(run)["test"]["auroc"])
