"""Whole runs on day folders: one launch for each rank count."""

import json
import shutil
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import label_ranking_average_precision_score, ndcg_score

from hpcrec.checkpoints.manager import CheckpointManager
from hpcrec.cli.parser import parse, train_config
from hpcrec.comm.world import World
from hpcrec.models.sessions.successors import RULES, count_successors
from hpcrec.recipes import shipped_recipes
from tests.day_folders import ITEMS, made_up_sessions, write_days, write_file
from tests.launch import losses, run, summary
from tests.models.sessions.small import as_matrix

COMMON = (
    "--embedding-dim 8 --model-width 8 --heads 2 --epochs 2 --global-batch-size 32 --log-every 1 "
    "--max-session-length 6 --per-device-eval-batch-size 20 --save-predictions --dense-backend mpi"
)
MODELS = {
    "masked": "--recipe yoochoose-xlnet --learning-rate 0.01",
    "sampled": "--recipe yoochoose-boosted --negatives 30 --negative-pool 50 --item-dropout 0.2",
}
STEPS = [10, 6, 8]  # A day's last batch has 2, 1 and 1 sessions, so some ranks get none.
STOPS = 4  # After steps 9 and 10, after the evaluation, and after step 11.
CUTOFFS = [f"{name}@{k}" for name in ("recall", "ndcg", "avg_precision") for k in (10, 20)]


class Lab:
    def __init__(self, folder):
        self.folder, self.days, self.said = folder, write_days(folder / "days"), {}

    def train(self, out, flags, data=None):
        data = str(data or self.days)
        return ["train", "--path", data, f"--out={self.folder / out}", *f"{COMMON} {flags}".split()]

    def launch(self, ranks, commands):
        commands = {
            f"{name} {ranks}": self.train(f"{name} {ranks}", flags)
            for name, flags in MODELS.items()
        } | commands
        script, results = ["-m", "tests.training.ranks_sessions"], self.folder / "results.json"
        run([sys.executable, *script, json.dumps(commands), results], ranks if ranks > 1 else None)
        self.said |= json.loads(results.read_text())

    def __getitem__(self, name):
        assert self.said[name][0] == 0, self.said[name][1]
        return self.folder / name

    def predictions(self, name, split="val"):
        return pq.read_table(self[name] / f"{split}_predictions.parquet").to_pydict()


def other_days(lab):
    """The same days with other features of the targets, and days with little in them."""
    leaky, sparse = (shutil.copytree(lab.days, lab.folder / name) for name in ("leaky", "sparse"))
    columns = pq.read_table(leaky / "11/valid.parquet").to_pydict()
    for name in ("item_id-list", "category-list_seq", "age-list"):
        for values in columns[name]:
            values[-1] = type(values[-1])(5)
    write_file(leaky / "11/valid.parquet", columns)
    write_file(sparse / "9/train.parquet", made_up_sessions(0, 0))
    write_file(sparse / "10/valid.parquet", made_up_sessions(0, 0))
    (sparse / "11/test.parquet").unlink()
    for name, rows in (("10/train.parquet", 33), ("11/valid.parquet", 5)):
        columns = made_up_sessions(rows + 2, 0)
        for values in list(columns.values())[1:]:
            values[:rows] = [session[:1] for session in values[:rows]]
        write_file(sparse / name, columns)
    return leaky, sparse


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("sessions"))
    masked, sampled = MODELS.values()
    leaky, sparse = other_days(lab)
    stops = {f"stop {n}": lab.train("resumed", f"{sampled} --time-limit 1s") for n in range(STOPS)}
    lab.launch(
        3,
        {
            "begun": lab.train("resumed", f"{sampled} --max-steps 8"),
            **stops,
            "resumed": lab.train("resumed", f"{sampled} --cache-rows 9"),
            "cut": lab.train("continued", f"{masked} --max-steps 13"),
            "continued": lab.train("continued", masked),
        },
    )
    lab.launch(
        2,
        {
            "accumulated": lab.train(
                "accumulated", f"{sampled} --global-batch-size 16 --gradient-accumulation-steps 2"
            ),
            "columns": lab.train("columns", f"{sampled} --sharding column"),
            "evaluate": ["evaluate", str(lab.folder / "sampled 3")],
            "limited": lab.train("limited", f"{sampled} --max-steps 1 --limit-val-batches 1"),
            "sparse run": lab.train("sparse run", sampled, sparse),
        },
    )
    alone = {
        "learning": "--epochs 8 --sparse-learning-rate 0.1 --negatives 200",
        "items alone": f"{masked} --side-columns none --days 9 --precision bf16 --eval-every 4",
        **{
            f"{n} on a device": f"{flags} --device cuda --kernels torch"
            for n, flags in MODELS.items()
        },
        "patient": f"{sampled} --epochs 12 --dense-learning-rate 0.1 --early-stopping-patience 1",
        "click flag": "--target-auroc 0.8",
        "too large": f"{masked} --num-embeddings {1 << 39}",
    }
    lab.launch(
        1,
        {name: lab.train(name, flags) for name, flags in alone.items()}
        | {f"leaky {name}": lab.train(f"leaky {name}", f, leaky) for name, f in MODELS.items()}
        | {
            "again": [
                "train",
                f"--recipe={lab.folder}/masked 1/config.toml",
                f"--out={lab.folder}/again",
            ],
            "patient evaluate": ["evaluate", str(lab.folder / "patient")],
            "finished": lab.train("sampled 1", sampled),
            "other days": lab.train("sampled 1", f"{sampled} --days 8-9"),
            "a day": lab.train("a day", masked, lab.days / "8"),
        },
    )
    return lab


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        *((f"{model} {ranks}", f"{model} 1") for model in MODELS for ranks in (2, 3)),
        *((f"{model} on a device", f"{model} 1") for model in MODELS),
        ("accumulated", "sampled 1"),
        ("columns", "sampled 1"),
    ],
)
def test_ranks_and_devices_change_only_rounding(lab, name, reference):
    assert len(losses(lab[name])) == sum(STEPS) > 20
    np.testing.assert_allclose(losses(lab[name]), losses(lab[reference]), atol=1e-4, rtol=0)
    found, expected = lab.predictions(name), lab.predictions(reference)
    assert found["session_id"] == expected["session_id"]
    np.testing.assert_allclose(found["scores"], expected["scores"], atol=2e-3)
    figures = (summary(lab[run])["val"]["loss"] for run in (name, reference))
    assert next(figures) == pytest.approx(next(figures), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "reference"), [("resumed", "sampled 3"), ("continued", "masked 3")]
)
def test_stops_and_the_cache_change_nothing(lab, name, reference):
    assert [lab.said[f"stop {n}"][0] for n in range(STOPS)] == [75] * STOPS
    assert losses(lab[name]).tolist() == losses(lab[reference]).tolist()
    assert lab.predictions(name) == lab.predictions(reference)
    assert summary(lab[name])["days"] == summary(lab[reference])["days"]
    assert summary(lab["resumed"])["restarts"] == STOPS + 1
    assert summary(lab["resumed"])["cache"]["evictions"]


def test_a_limit_on_validation_counts_global_batches(lab):
    assert summary(lab["limited"])["val"]["samples"] == 32


def test_each_trained_day_adds_its_successors_once(lab):
    expected = np.zeros((ITEMS, ITEMS))
    for day in (8, 9, 10):
        lists = pq.read_table(lab.days / f"{day}/train.parquet")["item_id-list"].to_pylist()
        kept = [items[-6:] for items in lists]
        packed = [(np.array([*map(len, kept)]), np.hstack(kept))]
        expected = expected / 2 + as_matrix(count_successors(packed, 1, ITEMS, RULES["wide"]))
    stored = CheckpointManager(lab["resumed"], World.alone()).newest_whole(print).tensors()
    found = {name: stored[f"buffers.successors.{name}"] for name in ("items", "strengths")}
    np.testing.assert_allclose(as_matrix(found), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["yoochoose-xlnet", "yoochoose-boosted"])
def test_a_copy_of_a_recipe_takes_nothing_from_the_default_one(name, tmp_path):
    flags = ["train", "--path", str(write_days(tmp_path / "days")), "--recipe"]
    copy = shutil.copy(shipped_recipes()[name], tmp_path)
    assert train_config(parse([*flags, copy])) == train_config(parse([*flags, name]))


def test_a_runs_config_repeats_it(lab):
    assert lab.predictions("again") == lab.predictions("masked 1")


@pytest.mark.parametrize("name", ["masked 2", "sampled 3", "learning"])
def test_the_metrics_are_scikit_learns_on_the_saved_predictions(lab, name):
    saved, figures = lab.predictions(name), summary(lab[name])["days"]["11"]
    scored = pq.read_table(lab.days / "11/valid.parquet").to_pydict()
    assert saved["session_id"] == scored["session_id"] and figures["samples"] == 41
    truth = np.eye(ITEMS)[[items[-1] for items in scored["item_id-list"]]]
    scores = np.full(truth.shape, -1e9)
    np.put_along_axis(scores, np.array(saved["items"]), saved["scores"], axis=1)
    for k in (10, 20):
        hits = truth[np.arange(41)[:, None], np.array(saved["items"])[:, :k]].any(1)
        precision = label_ranking_average_precision_score(truth[hits], scores[hits]) * hits.mean()
        assert figures[f"recall@{k}"] == pytest.approx(hits.mean())
        assert figures[f"ndcg@{k}"] == pytest.approx(ndcg_score(truth, scores, k=k))
        assert figures[f"avg_precision@{k}"] == pytest.approx(precision)
    named = {f"eval_/next-item/{m.replace('@', '_at_')}": figures[m] for m in CUTOFFS}
    written = json.loads((lab[name] / "eval_metrics.txt").read_text())
    assert written == named | {"eval_/loss": figures["loss"]}


@pytest.mark.parametrize("model", MODELS)
def test_nothing_of_the_target_reaches_its_prediction(lab, model):
    found, expected = lab.predictions(f"leaky {model}"), lab.predictions(f"{model} 1")
    assert found["target"] == [5] * 41 != expected["target"]
    assert (found["items"], found["scores"]) == (expected["items"], expected["scores"])


def test_the_schedule_starts_again_each_day_and_the_next_day_is_scored(lab):
    logged = [*map(json.loads, (lab["masked 1"] / "metrics.jsonl").read_text().splitlines())]
    rates = [0.01 * (1 - step / steps) for steps in STEPS for step in range(steps)]
    assert [line["dense_learning_rate"] for line in logged] == pytest.approx(rates)
    validated = {line["step"]: line["val"]["day"] for line in logged if "val" in line}
    assert validated == {10: 9, 16: 10, 24: 11}
    found = summary(lab["masked 1"])
    assert list(found["days"]) == ["9", "10", "11"] and found["val"] == found["days"]["11"]
    assert found["train"]["samples"] == 2 * (130 + 65 + 97) and found["train"]["seconds"] > 0
    assert found["test"]["samples"] == len(lab.predictions("masked 1", "test")["items"]) == 7
    assert [one["step"] for one in summary(lab["items alone"])["val_by_step"]] == [4, 6]


def test_evaluate_repeats_the_last_day_on_another_rank_count(lab):
    assert lab.said["evaluate"][0] == 0
    found = json.loads((lab["sampled 3"] / "evaluation.json").read_text())
    for split in ("val", "test"):
        expected = summary(lab["sampled 3"])[split]
        assert found[split] == expected | {"loss": pytest.approx(expected["loss"], abs=1e-6)}


def test_the_default_model_learns_what_follows_an_item(lab):
    figures = summary(lab["learning"])["val"]
    assert figures["ndcg@20"] > figures["baselines"]["popular"]["ndcg@20"] + 0.1
    assert "successors of the last item" in lab.said["learning"][1]


def test_early_stopping_watches_the_last_day_and_keeps_its_best_epoch(lab):
    result = summary(lab["patient"])
    *earlier, best, last = history = result["val_by_step"]
    assert [one["epoch"] for one in history] == [12, 24, *range(25, last["epoch"] + 1)]
    scores = [one["ndcg@10"] for one in [*earlier[2:], best]]
    assert scores == sorted(scores) and last["ndcg@10"] <= best["ndcg@10"]
    assert (result["ended_by"], result["best_step"]) == ("early_stopping", best["step"])
    assert result["days"]["11"] == result["val"] and result["val"]["loss"] == best["loss"]
    scored = json.loads((lab["patient"] / "evaluation.json").read_text())
    assert (scored["val"], scored["test"]) == (result["val"], result["test"])


def test_empty_files_and_sessions_of_one_item_are_passed_over(lab):
    days = summary(lab["sparse run"])["days"]
    assert (days["10"]["samples"], days["10"]["recall@20"]) == (0, None)
    assert (days["11"]["samples"], days["11"]["skipped"]) == (2, 5)
    assert lab.predictions("sparse run")["session_id"] == ["s0-5", "s0-6"]
    assert not (lab["sparse run"] / "test_predictions.parquet").exists()


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("finished", 0, "already finished. Give --overwrite"),
        ("other days", 2, "--days was 8,9,10, and is now 8,9"),
        ("click flag", 2, "--target-auroc is for click data"),
        ("too large", 2, "--softmax sampled"),
        ("a day", 2, "Give the folder above the days"),
    ],
)
def test_what_a_run_refuses(lab, name, status, words):
    assert lab.said[name][0] == status and words in lab.said[name][1], lab.said[name]
