"""Far more unseen values than in validation get a warning, and released data keeps its rules."""

import json
import re
import sys

import pandas as pd
import pytest

import hpcrec as library
from hpcrec.data.unseen_shares import Unseen
from tests.inference.commands import hpcrec, predicted
from tests.launch import ROOT, SMALL_MODEL, run
from tests.prepare.checking import manifest, vocabulary

ROWS = pd.DataFrame(
    [(i % 3 // 2, f"id{i}", 31_000_000 + i % 7, i % 2 == 0) for i in range(400)],
    columns=["y", "request", "item", "flag"],
)
OTHER = ROWS.assign(item="sku-" + ROWS["item"].astype(str))
WARNING = (
    r"100% OF THE VALUES IN 'item' ARE UNSEEN, against 0% in validation. An unseen one is "
    r"'sku-3100000\d'. A known one is '31000000'"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unseen")
    ROWS.to_csv(folder / "rows.csv")
    OTHER.to_csv(folder / "other.csv")
    roles = "--label y --categorical request,item,flag"
    hpcrec("prepare table", folder / "rows.csv", roles, "--out", folder / "data")
    hpcrec("prepare", folder / "other.csv", "--extend", folder / "data", "--out", folder / "more")
    lines = [
        f"!hpcrec train {SMALL_MODEL} --dataset-dir data --out run",
        "!hpcrec export run --out model",
        "!hpcrec evaluate run",
        "!hpcrec evaluate run --dataset-dir more --out more.json",
    ]
    done = run(
        [sys.executable, "-m", "tests.inference.ranks_commands", json.dumps(lines)], cwd=folder
    )
    (folder / "printed").write_text(done.stdout + (done.stderr or ""))
    return folder


def test_predict_warns_of_the_one_column(folder, tmp_path, capsys):
    predicted(tmp_path, folder / "model", folder / "rows.csv")
    assert "UNSEEN" not in capsys.readouterr().err
    predicted(tmp_path, folder / "model", folder / "other.csv")
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(WARNING, line)
    with pytest.warns(UserWarning, match=WARNING):
        library.load(folder / "model").predict(OTHER.assign(request="new"))


def test_extend_warns(folder, tmp_path, capsys):
    hpcrec("prepare", folder / "rows.csv", "--extend", folder / "data", "--out", tmp_path / "same")
    assert not capsys.readouterr().err
    hpcrec("prepare", folder / "other.csv", "--extend", folder / "data", "--out", tmp_path / "new")
    assert re.search(WARNING, capsys.readouterr().err)


def test_evaluate_warns(folder):
    printed = (folder / "printed").read_text()
    assert printed.count("UNSEEN") == len(re.findall(WARNING, printed)) == 1


@pytest.mark.parametrize(
    ("unseen", "usual", "is_alarming"),
    [(12, 0, False), (25, 0.01, True), (60, 0.5, False), (99, 0.7, True), (100, 0.95, False),
     (60, None, False), (95, None, True)],
)  # fmt: skip
def test_what_is_far_more(unseen, usual, is_alarming):
    assert Unseen(unseen, 100, usual).is_alarming == is_alarming


def test_a_dataset_of_the_first_rules_keeps_them(tmp_path):
    users = ["3.124549e7", "True", "<NA>"]
    rows = pd.DataFrame({"y": [0, 1, 0], "price": 1, "user": users, "tags": "a^b"})
    rows.to_csv(log := tmp_path / "new.csv")
    flags = "--label y --dense price --categorical user --multi-hot tags --list-separator / "
    flags += "--ignore-case --decimal-comma --split 1 --freq-threshold 1 --max-size 999 --extend"
    hpcrec("prepare", log, flags, ROOT / "tests/data/format_2", "--out", out := tmp_path / "out")
    assert manifest(out)["reading"]["rules"] == 1
    assert set(vocabulary(out, "cat_0")["value"]) >= {user.lower() for user in users}
