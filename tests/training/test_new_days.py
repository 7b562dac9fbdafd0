"""A month of days with a steady turnover of values, for clicks and for sessions."""

import json
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from hpcrec.checkpoints.manager import CheckpointManager
from hpcrec.comm.world import World
from hpcrec.training.stopping import Watch
from hpcrec.training.warm_start.comparison import is_better
from tests.checkpoints.scripted import run_script
from tests.inference.commands import hpcrec, predicted
from tests.launch import SMALL_MODEL, probabilities, summary

DAYS, ALIVE, TURNOVER, FORGET_AFTER = 30, 100, 10, 3
SESSIONS = "--embedding-dim 8 --model-width 8 --epochs 1 --negatives 20 --global-batch-size 64"
SESSIONS += " --recipe yoochoose-boosted"
LAYOUTS = {
    "clicks": "table {} --label clicked --dense price --categorical item,site",
    "sessions": "sessions {} --session session --item item --time time",
}
MODELS = {"clicks": f"{SMALL_MODEL} --optimizer adam --learning-rate 0.03", "sessions": SESSIONS}
VOCABULARIES = {"clicks": "cat_0", "sessions": "item_id"}
TRAINED = {"clicks": range(DAYS), "sessions": [0, 4, 8, 14, 20, 21, 25, 29]}
UNTRAINED = "--limit-train-batches 0"


def log_of(day):
    """On the last day few values are new, so that retired ids are left over."""
    random, rows = np.random.default_rng(day), np.arange(600)
    items = TURNOVER * min(day, DAYS - 1.7) // 1 + random.integers(ALIVE, size=len(rows))
    return pd.DataFrame(
        {
            "clicked": (random.random(len(rows)) < 0.2 + 0.6 * (items % 2)).astype(int),
            "price": random.normal(size=len(rows)).round(3),
            "item": [f"item {number:.0f}" for number in items],
            "site": random.choice(["a", "b", "c"], len(rows)),
            "session": [f"{day}-{row // 4}" for row in rows],
            "time": 1_700_006_400 + 86_400 * day + rows,
        }
    )


@pytest.fixture(scope="module")
def month(tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("month"), {}

    def train(kind, name, day, flags, parent=None, **options):
        place = ["--dataset-dir", folder / f"{kind}_data_{day}", "--out", folder / f"{kind}_{name}"]
        place += ["--init-from", folder / f"{kind}_{parent}"] * (parent is not None)
        return ["train", *place, "--save-predictions", *flags.split()], options

    for day in range(DAYS):
        log_of(day).to_csv(log := folder / f"{day}.csv", index=False)
        for kind, layout in LAYOUTS.items():
            first = f"{layout.format(log)} --forget-after {FORGET_AFTER}"
            later = f"{log} --extend {folder}/{kind}_data_{day - 1}"
            out = folder / f"{kind}_data_{day}"
            hpcrec("prepare", later if day else first, "--split 0.6,0.2,0.2 --out", out)
    for kind, days in TRAINED.items():
        for parent, day in pairwise([None, *days]):
            script[f"{kind}_{day}"] = train(kind, day, day, "" if day else MODELS[kind], parent)
        script[f"{kind}_next"] = train(kind, "next", 21, UNTRAINED, 20)
        script[f"{kind}_skip"] = train(kind, "skip", 29, UNTRAINED, 20)
        for old, day in ((20, 21), (21, 20)):
            data = ["--dataset-dir", folder / f"{kind}_data_{day}"]
            arguments = ["evaluate", folder / f"{kind}_{old}", *data]
            script[f"{kind}_{old}_on_{day}"] = arguments, {}
    for name, order in (("listed", 1), ("relisted", -1)):  # Tables of one size, and other ids.
        lines = (f"u{user} {' '.join('aaabbcdd'[::order])}\n" for user in range(4))
        (folder / "lines.txt").write_text("".join(lines))
        hpcrec("prepare sequences", folder / "lines.txt", "--out", folder / f"sessions_data_{name}")
    relisted = "--dataset-dir", folder / "sessions_data_relisted"
    script["listed"] = train("sessions", "listed", "listed", SESSIONS)
    script["relisted"] = ["evaluate", folder / "sessions_listed", *relisted], {}
    last_sessions = "--dataset-dir", folder / "sessions_data_29"
    next_clicks = "--dataset-dir", folder / "clicks_data_21"
    script |= {
        "full": train("sessions", "full", 20, f"{SESSIONS} --softmax full --days 21"),
        "full_on_29": (["evaluate", folder / "sessions_full", *last_sessions], {}),
        "full_skip": train("sessions", "full_skip", 29, UNTRAINED, "full"),
        "ruined": train("clicks", "ruined", 21, "--learning-rate 1000", 20),
        "split": train("clicks", "split", 20, f"{SMALL_MODEL} --qr-threshold 50"),
        "split_on_21": (["evaluate", folder / "clicks_split", *next_clicks], {}),
        "shared": train("clicks", "shared", 21, "", "split"),
        "stopped": train("clicks", "resumed", 21, "", 20, signal=("score", 0, "SIGUSR1", 1)),
        "halfway": train("clicks", "resumed", 21, "--max-steps 1", 20),
        "resumed": train("clicks", "resumed", 21, "", 20),
        "sampled": train("clicks", "sampled", 20, f"{SMALL_MODEL} --undersampling-rate 0.25"),
        "whole": train("clicks", "whole", 21, "", "sampled"),
    }
    return SimpleNamespace(folder=folder, results=run_script(None, folder, script))


def values(month, kind, day):
    path = month.folder / f"{kind}_data_{day}/vocabulary/{VOCABULARIES[kind]}.parquet"
    return pd.read_parquet(path)["value"].fillna("").tolist()


def changed_ids(month, kind, old, new):
    days = [values(month, kind, day) for day in range(old, new + 1)]
    return [i for i, value in enumerate(days[0]) if any(day[i] != value for day in days)]


def checkpoint(run):
    return CheckpointManager(run, World.alone()).newest_whole(print)


def rows_of(run):
    pieces = checkpoint(run).rows(World.alone())
    return {key: row.tolist() for keys, rows in pieces for key, row in zip(keys, rows, strict=True)}


@pytest.mark.parametrize("kind", LAYOUTS)
def test_tables_and_checkpoints_level_off(kind, month):
    runs = [month.folder / f"{kind}_{day}" for day in TRAINED[kind]]
    sizes = [summary(run)["identity"]["table_sizes"][0] for run in runs]
    assert max(sizes) <= 2 + ALIVE + TURNOVER * (FORGET_AFTER - 1)
    assert len({value for day in range(DAYS) for value in values(month, kind, day)}) > 3 * sizes[-1]
    stored = [sum(part.size for part in checkpoint(run).manifest.rows) for run in runs]
    assert max(stored) <= 1.05 * max(stored[: len(stored) // 4 + 1])


@pytest.mark.parametrize("kind", LAYOUTS)
@pytest.mark.parametrize(("name", "day"), [("next", 21), ("skip", 29)])
def test_no_new_value_inherits_a_row_and_no_old_one_loses_its_own(kind, name, day, month):
    before, after = (rows_of(month.folder / f"{kind}_{run}") for run in (20, name))
    changed = changed_ids(month, kind, 20, day)  # They are in table 0, so they are keys too.
    assert len(before.keys() & changed) > TURNOVER / 2
    assert after == {key: row for key, row in before.items() if key not in changed}


def test_full_softmax_renews_items_among_the_dense_weights(month):
    before, after = (
        checkpoint(month.folder / f"sessions_{n}").tensors() for n in ("full", "full_skip")
    )
    is_changed = np.isin(
        range(len(before["weights.items"])), changed_ids(month, "sessions", 20, 29)
    )
    for name in ("weights.items", "squares.items", "means.items"):
        old, new = before[name], after[name][: len(is_changed)]
        assert np.array_equal(old[~is_changed], new[~is_changed])
        assert (old[is_changed] != new[is_changed]).any(1).all()
        assert name == "weights.items" or not new[is_changed].any()


def test_a_reused_id_takes_its_new_items_first_click(month):
    stored = pd.read_parquet(month.folder / "sessions_data_20/vocabulary/item_id.parquet").dropna()
    first = pd.concat(map(log_of, range(21))).groupby("item")["time"].min()[stored["value"]]
    late = stored["first_seen"].astype("int64").to_numpy() // 10**9 - first.to_numpy()
    assert (late >= 0).all() and (late == 0).mean() > 0.8  # Some were first in held-out sessions.


def test_retired_items_are_never_recommended(month, tmp_path):
    assert values(month, "sessions", 29)[2:].count("")
    saved = pd.read_parquet(month.folder / "sessions_29/val_predictions.parquet")
    assert saved["items"].explode().str.startswith("item ").all(skipna=False)
    hpcrec("export", month.folder / "sessions_29", "--out", tmp_path / "model")
    found = predicted(tmp_path, tmp_path / "model", month.folder / "29.csv", "--top-k 500")
    alive = set(values(month, "sessions", 29)) - {""}
    assert all(set(items) == alive for items in found["items"].to_pylist())


def test_the_old_figures_are_those_of_the_exported_old_model(month, tmp_path):
    hpcrec("export", month.folder / "clicks_20", "--out", tmp_path / "model")
    scores = predicted(tmp_path, tmp_path / "model", month.folder / "21.csv")["probability"]
    old, labels = summary(month.folder / "clicks_21")["init_from"], log_of(21)["clicked"]
    for split, rows in (("val", slice(360, 480)), ("test", slice(480, 600))):
        expected = [f(labels[rows], scores.to_numpy()[rows]) for f in (roc_auc_score, log_loss)]
        assert [old[split]["auroc"], old[split]["log_loss"]] == pytest.approx(expected, abs=1e-6)


def test_evaluate_keeps_the_rows_that_retired_ids_share_with_others(month, tmp_path):
    hpcrec("export", month.folder / "clicks_split", "--out", tmp_path / "model")
    scores = predicted(tmp_path, tmp_path / "model", month.folder / "21.csv")["probability"]
    expected = log_loss(log_of(21)["clicked"][480:], scores.to_numpy()[480:])
    evaluated = json.loads((month.folder / "clicks_split/evaluation.json").read_text())
    assert evaluated["test"]["log_loss"] == pytest.approx(expected, abs=1e-6)


def test_the_old_figures_of_sessions_are_the_exported_models_too(month, tmp_path):
    hpcrec("export", month.folder / "sessions_20", "--out", tmp_path / "model")
    held_out = pd.read_parquet(month.folder / "sessions_data_21/22/valid.parquet")["session_id"]
    log = log_of(21).query("session in @held_out")
    log = log[log["item"] != log.groupby("session")["item"].shift()]
    last = log.groupby("session").tail(1)
    log.drop(last.index).to_csv(tmp_path / "log.csv", index=False)
    found = predicted(tmp_path, tmp_path / "model", tmp_path / "log.csv", "--top-k 500").to_pandas()
    alive = values(month, "sessions", 21)
    found["items"] = [[item for item in items if item in alive][:20] for items in found["items"]]
    pairs = found.merge(last, left_on="session_id", right_on="session")[
        ["items", "item"]
    ].to_numpy()
    gains = [1 / np.log2(2 + [*items].index(item)) for items, item in pairs if item in items]
    old = summary(month.folder / "sessions_21")["init_from"]["val"]
    assert gains and old["ndcg@20"] == pytest.approx(sum(gains) / len(held_out))


@pytest.mark.parametrize("kind", LAYOUTS)
def test_evaluate_scores_a_later_dataset_alike_and_refuses_an_earlier(kind, month):
    evaluated = json.loads((month.folder / f"{kind}_20/evaluation.json").read_text())
    old = summary(month.folder / f"{kind}_21")["init_from"]
    assert [evaluated["val"], evaluated["test"]] == [old["val"], old["test"]]
    status, output = month.results[f"{kind}_21_on_20"]
    assert status == 2 and "mean something else" in output


def test_evaluate_leaves_out_the_days_that_only_the_old_dataset_has(month):
    evaluated = json.loads((month.folder / "sessions_full/evaluation.json").read_text())
    assert evaluated["val"] == summary(month.folder / "sessions_full_skip")["init_from"]["val"]
    assert evaluated["val"]["day"] == 30


def test_evaluate_refuses_other_ids_in_tables_of_the_same_size(month):
    assert month.results["listed"][0] == 0
    status, output = month.results["relisted"]
    assert status == 2 and "mean something else" in output


def test_the_same_rows_are_compared_though_the_old_model_sees_fewer_repeats():
    old = {"day": 4, "samples": 20, "repeated_targets": 0, "ndcg@10": 0.2}
    new, watch = old | {"repeated_targets": 3, "ndcg@10": 0.3}, Watch("ndcg@10", "NDCG@10")
    assert is_better({"init_from": {"val": old}, "val": new}, watch) is True
    for other in ({"samples": 10}, {"day": 5}):
        assert is_better({"init_from": {"val": old}, "val": new | other}, watch) is None


def test_going_on_without_the_old_undersampling_is_pointed_out(month):
    assert "with --undersampling-rate 0.25, and this run is not" in month.results["whole"][1]
    assert "--undersampling-rate" not in month.results["clicks_21"][1]


def test_the_comparison_is_printed_and_a_worse_model_is_pointed_out(month):
    verdicts = set()
    for name in (*(f"clicks_{day}" for day in range(1, DAYS)), "ruined"):
        found = summary(month.folder / f"clicks_{name.removeprefix('clicks_')}")
        old, new, output = (
            found["init_from"]["val"]["auroc"],
            found["val"]["auroc"],
            month.results[name][1],
        )
        assert f"{old:.6f}  {new:.6f}" in " ".join(output.split()).replace(" ", "  ")
        assert found["init_from"]["new_is_better"] == (new > old) == ("no better" not in output)
        verdicts.add(new > old)
    assert verdicts == {True, False}


def test_a_stop_before_the_first_step_loses_nothing(month):
    assert [month.results[name][0] for name in ("stopped", "halfway", "resumed")] == [75, 0, 0]
    resumed, whole = month.folder / "clicks_resumed", month.folder / "clicks_21"
    assert np.array_equal(probabilities(resumed), probabilities(whole))
    assert summary(resumed)["init_from"] == summary(whole)["init_from"]


def test_ids_that_share_rows_cannot_be_renewed(month):
    status, output = month.results["shared"]
    assert status == 2 and "--forget-after 0" in output
