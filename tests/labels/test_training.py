"""From a log with every kind of column to its scores, against plain PyTorch and scikit-learn."""

import io
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn.functional import binary_cross_entropy_with_logits

import hpcrec
from hpcrec.cli.main import main
from hpcrec.cli.parser import parse
from hpcrec.cli.settings import train_config
from hpcrec.comm.world import World
from hpcrec.storage.tensor_files import TensorFile
from hpcrec.training.state.fingerprint import refuse_differences
from hpcrec.training.training_plan import open_plan
from tests.day_folders import write_days
from tests.labels import towers
from tests.labels.shop import FLAGS, LABELS, LENGTH, labels_of, made_up, prepare
from tests.launch import SMALL_MODEL, flat, summary, train_many

OWN = f"{towers.__file__}:Ordered"
SHARED = "--global-batch-size 100 --save-predictions --dense-backend mpi --label-weights 1,3"
ORDERED = (
    f"{SHARED} --model {OWN} --embedding-dim 4 --unseen-rate 0 --optimizer sgd --learning-rate"
)
WATCHED = (
    f"{SHARED} {SMALL_MODEL} --optimizer adam --learning-rate 0.03 --epochs 3 --eval-every 5 "
    "--early-stopping-patience 2 --watch gauc:status --tensorboard --pooling mean "
    "--qr-threshold 30 --qr-collisions 2 --mixed-dim-threshold 4 --mixed-dim-temperature 0.5"
)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("labels"), made_up()
    frame.to_csv(folder / "log.csv")
    assert prepare(folder / "log.csv", folder / "data", *FLAGS) == 0
    runs = {"start": f"{ORDERED} 0", "own": f"{ORDERED} 0.5", "watched": WATCHED}
    runs = train_many(None, folder / "data", folder, runs)
    for name, run in runs.items():
        assert main(["export", str(run), "--out", str(folder / f"{name} model")]) == 0
    return SimpleNamespace(folder=folder, test=frame[1400:].reset_index(drop=True), **runs)


def saved(run):
    return pd.read_parquet(run / "test_predictions.parquet")


def test_training_equals_plain_pytorch(lab):
    def tensors(name):
        stored = TensorFile(lab.folder / f"start model/{name}.safetensors").tensors
        return {key.removeprefix("model."): torch.tensor(value) for key, value in stored.items()}

    users, items, tags = (table.requires_grad_() for table in tensors("tables").values())
    history = SimpleNamespace(max_length=LENGTH, candidate=1)
    sizes = {"dense": 1, "names": "abcd", "embedding_dim": 4}
    model = towers.Ordered(SimpleNamespace(**sizes, labels=LABELS, histories=[history]))
    model.load_state_dict(tensors("dense"))

    def logits(rows):
        past = torch.zeros(len(rows), LENGTH, 4)
        for row, ids in enumerate(rows["history_0"]):
            past[row, : len(ids)] = items[ids.tolist()]
        bags = torch.stack([tags[ids.tolist()].sum(0) for ids in rows["cat_2"]])
        each = [users[rows["cat_0"].tolist()], items[rows["cat_1"].tolist()], bags, past.sum(1)]
        mask = torch.arange(LENGTH) < torch.tensor([*map(len, rows["history_0"])])[:, None]
        histories = [SimpleNamespace(embeddings=past, mask=mask)]
        dense, embeddings = torch.tensor(rows[["int_0"]].to_numpy()), torch.stack(each, 1)
        return model(SimpleNamespace(dense=dense, embeddings=embeddings, histories=histories))

    optimizer = torch.optim.SGD([users, items, tags, *model.parameters()], 0.5)
    train = pd.read_parquet(lab.folder / "data/train")
    for start in range(0, len(train), 100):
        rows, loss = train[start : start + 100], 0
        for own, column, share in zip(logits(rows).T, ("label", "label_1"), (1, 3), strict=True):
            has = rows[column].notna().to_numpy(copy=True)
            labels, weights = torch.tensor(rows[has][[column, "weight"]].to_numpy("f4")).T
            loss += share * binary_cross_entropy_with_logits(
                own[has], labels, weights, reduction="sum"
            )
        optimizer.zero_grad()
        (loss / 100).backward()
        optimizer.step()
    expected = logits(pd.read_parquet(lab.folder / "data/test")).sigmoid().detach()
    found = saved(lab.own)[[f"probability_{name}" for name in LABELS]]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def expected_figures(rows):
    rows = rows.dropna(subset="y")
    y, p, w = rows["y"], rows["p"], rows["w"]
    groups = [own for _, own in rows.groupby("user") if own["y"][own["w"] > 0].nunique() == 2]
    aucs = [metrics.roc_auc_score(own["y"], own["p"], sample_weight=own["w"]) for own in groups]
    loss, rate = metrics.log_loss(y, p, sample_weight=w), np.average(y, weights=w)
    return {
        "samples": len(rows),
        "auroc": metrics.roc_auc_score(y, p, sample_weight=w),
        "accuracy": metrics.accuracy_score(y, p > 0.5, sample_weight=w),
        "log_loss": loss,
        "normalized_entropy": loss / metrics.log_loss(y, 0 * p + rate, sample_weight=w),
        "calibration": np.average(p, weights=w) / rate,
        "auprc": metrics.average_precision_score(y, p, sample_weight=w),
        "gauc": np.mean(aucs),
        "weighted_gauc": np.average(aucs, weights=[own["w"].sum() for own in groups]),
        "groups": len(groups),
    }


def test_figures_equal_scikit_learns(lab):
    scores, by_label = saved(lab.own), {}
    for name in LABELS:
        rows = lab.test.assign(y=labels_of(lab.test)[name], p=scores[f"probability_{name}"])
        segments = rows.groupby(rows["country"].replace("", "(missing)"))
        by_label[name] = expected_figures(rows)
        by_label[name]["segments"] = {value: expected_figures(own) for value, own in segments}
    top = {name: by_label["clicked"][name] for name in ("auroc", "accuracy", "log_loss")}
    expected = {"samples": 600, **top, "labels": by_label}
    assert flat(summary(lab.own)["test"]) == pytest.approx(flat(expected), rel=1e-9)


def test_saved_predictions_have_each_label_and_the_kept_columns(lab):
    scores = saved(lab.own)
    assert list(scores) == [
        *("label", "label_clicked", "label_status"),
        *("probability", "probability_clicked", "probability_status", "id", "user"),
    ]
    np.testing.assert_array_equal(scores[["label_clicked", "label_status"]], labels_of(lab.test))
    assert scores["probability"].equals(scores["probability_clicked"])
    assert list(scores["id"].astype(int)) == list(lab.test["id"])
    assert list(scores["user"].fillna("")) == list(lab.test["user"].fillna(""))


@pytest.mark.parametrize("name", ["own", "watched"])
def test_the_exported_model_gives_the_same_scores_from_the_features_alone(lab, name):
    model = hpcrec.load(lab.folder / f"{name} model", model=OWN if name == "own" else None)
    expected = saved(getattr(lab, name)).filter(like="probability")
    raw = model.predict(lab.test[["price", "user", "item", "tags", "past"]])
    encoded = model.predict(pd.read_parquet(lab.folder / "data/test"), encoded=True)
    for found in (raw, encoded):
        pd.testing.assert_frame_equal(found, expected, atol=1e-6)


def test_early_stopping_follows_the_watched_figure(lab):
    figures = summary(lab.watched)
    history = figures["val_by_step"]
    best = max(history, key=lambda one: one["labels"]["status"]["gauc"])
    assert figures["best_step"] == best["step"] != max(history, key=lambda v: v["auroc"])["step"]
    assert figures["val"]["labels"] == best["labels"]


def test_three_ranks_and_a_small_cache_change_only_rounding(lab):
    flags = {"three": f"{ORDERED} 0.5 --cache-rows 60 --replicate-below 0"}
    run = train_many(3, lab.folder / "data", lab.folder, flags, "tests.labels.small_ranges")[
        "three"
    ]
    pd.testing.assert_frame_equal(saved(run), saved(lab.own), atol=1e-5)
    assert flat(summary(run)["test"]) == pytest.approx(flat(summary(lab.own)["test"]), abs=1e-4)


def test_another_watch_or_other_weights_are_another_run(lab, tmp_path):
    train = f"train --dataset-dir {lab.folder / 'data'} --out {tmp_path / 'run'} {WATCHED}"
    cases = {
        "--watch auroc": "--watch was gauc:status, and is now the default",
        "--label-weights 1,1": "--label-weights was 1.0,3.0, and is now the default",
        "--label-weights 1": "in the order clicked, status",
        "--watch calibration": "cannot follow calibration",
        "--watch auroc:paid": "paid is no label",
        "--undersampling-rate 0.5": "would skew the others",
    }
    world = World.alone()
    stored = summary(lab.watched)["identity"]
    for flags, words in cases.items():
        with pytest.raises(hpcrec.InputError, match=words):
            plan = open_plan(train_config(parse(f"{train} {flags}".split())), world)
            refuse_differences(stored, plan.identity(), tmp_path, "")


def test_sessions_watch_one_of_their_own_metrics(tmp_path):
    def plan(watch):
        train = f"train --dataset-dir {days} --out run --early-stopping-patience 1 --watch {watch}"
        return open_plan(train_config(parse(train.split())), World.alone())

    days = write_days(tmp_path)
    assert plan("Recall@20").watch.merit({"recall@20": 0.5, "ndcg@10": 0.2}) == 0.5
    assert plan("Recall@20").identity() == plan("ndcg@10").identity() | {"watch": "recall@20"}
    with pytest.raises(hpcrec.InputError, match="cannot follow auroc on sessions"):
        plan("auroc")


def test_plateaus_make_sessions_validate_after_each_epoch_of_the_last_day(tmp_path):
    train = f"train --dataset-dir {write_days(tmp_path)} --days 8-9 --epochs 2 --lr-plateau-factor"
    for factor, expected in ((1, [2, 4]), (0.5, [2, 3, 4])):
        plan = open_plan(train_config(parse(f"{train} {factor}".split())), World.alone())
        assert [*filter(plan.validates_after, range(1, 5))] == expected


def test_reports_and_tensorboard_show_each_label_and_segment(lab, capsys, tmp_path):
    def table(*flags):
        assert main(["report", str(lab.own), str(lab.watched), "--format", "csv", *flags]) == 0
        return pd.read_csv(io.StringIO(capsys.readouterr().out))

    figures = summary(lab.watched)
    test, val = (figures[split]["labels"]["status"] for split in ("test", "val"))
    row = table("--svg-dir", str(tmp_path), "--html", str(tmp_path / "r.html"))
    row = row.set_index("run").loc["watched"]
    assert row["val GAUC status"] == pytest.approx(val["gauc"])
    assert row["test NE status"] == pytest.approx(test["normalized_entropy"])
    assert row["test AUROC clicked"] == pytest.approx(figures["test"]["auroc"])
    rows = table("--segments").set_index(["run", "label", "segment"])["test AUPRC"]
    assert rows["watched", "status", "fr"] == pytest.approx(test["segments"]["fr"]["auprc"])
    assert "Validation GAUC of status" in (tmp_path / "gauc_2.svg").read_text()
    assert "Côte d&#x27;Ivoire" in (tmp_path / "r.html").read_text()

    events = EventAccumulator(str(lab.watched / "tensorboard")).Reload()
    logged = {event.step: event.value for event in events.Scalars("val/labels/status/gauc")}
    assert logged[figures["best_step"]] == pytest.approx(val["gauc"])
