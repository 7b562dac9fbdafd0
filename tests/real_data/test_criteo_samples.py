"""Real click rows, from the folder in HPCREC_CRITEO_SAMPLES and from `avazu` beside it."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import hstack
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OneHotEncoder
from threadpoolctl import threadpool_limits

from hpcrec.cli.main import main
from hpcrec.schema import CRITEO_CATEGORICAL, CRITEO_DENSE
from tests.inference.commands import hpcrec, predicted
from tests.launch import ROOT, SMALL_MODEL, losses, probabilities, summary, train_many
from tests.prepare.checking import assert_equals_pandas, prepare_to
from tests.real_data.samples import criteo_samples

SAMPLES = criteo_samples()
CRITEO_COLUMNS = ["label", *CRITEO_DENSE, *CRITEO_CATEGORICAL]


def prepare(name, out):
    return main(["prepare", "criteo", str(SAMPLES / name), f"--out={out}", "--split=0.8,0.1,0.1"])


def test_the_defaults_learn_more_than_the_numeric_columns_hold(tmp_path):
    assert prepare("kaggle_20k.tsv", tmp_path / "data") == 0
    runs = train_many(2, tmp_path / "data", tmp_path, {str(s): f"--seed {s}" for s in range(5)})
    figures = [summary(folder) for folder in runs.values()]
    hpcrec("export", runs["0"], "--out", model := tmp_path / "model")
    scores = predicted(tmp_path, model, SAMPLES / "kaggle_unlabelled_2k.tsv")["probability"]
    assert len(scores) == 2000 and 0.1 < np.mean(scores.to_numpy()) < 0.4
    assert {run["dense_backend"] for run in figures} == {"horovod"}
    assert np.mean([run[split]["auroc"] for run in figures for split in ("val", "test")]) >= 0.73


def test_the_path_tuned_for_gpus_equals_the_plain_one(tmp_path):
    assert prepare("kaggle_20k.tsv", tmp_path / "data") == 0
    common = f"{SMALL_MODEL} --batch-size 64 --max-steps 6 --log-every 1 --save-predictions"
    common += " --limit-val-batches 1 --limit-test-batches 2"
    tuned = "--host-threads 6 --row-transport nccl --kernels triton --replicate-below 100"
    plain = "--host-threads 1 --row-transport mpi --kernels torch --no-cache"
    flags = {"tuned": f"{common} {tuned} --cache-rows 2000", "plain": f"{common} {plain}"}
    tuned, plain = train_many(2, tmp_path / "data", tmp_path, flags).values()
    used = [summary(tuned)[name] for name in ("host_threads", "row_transport", "kernels")]
    assert used == [6, "gloo", "triton"]
    # Replicated tables send no keys.
    assert summary(tuned)["bytes_moved"]["keys"] < summary(plain)["bytes_moved"]["keys"]
    np.testing.assert_allclose(losses(tuned), losses(plain), rtol=1e-5)
    np.testing.assert_allclose(probabilities(tuned), probabilities(plain), rtol=1e-4)


def regression_auroc(layout, path):
    """On the last 20%, from one-hot values and logarithms of counts, at its best penalty."""
    if layout == "criteo":
        log = pd.read_csv(path, sep="\t", names=CRITEO_COLUMNS, dtype=str)
        labels, counts, values = log["label"], log[[*CRITEO_DENSE]], log[[*CRITEO_CATEGORICAL]]
    else:
        log = pd.read_csv(path, dtype=str)
        labels, counts, values = log["click"], log[[]], log.drop(columns=["id", "click"])
    border, labels, values = len(log) * 8 // 10, labels.astype(int), values.fillna("")
    one_hot = OneHotEncoder(handle_unknown="ignore").fit(values[:border]).transform(values)
    logarithms = np.log1p(counts.astype(float).fillna(0).clip(lower=0).to_numpy())
    features = hstack([one_hot, logarithms], format="csr")

    def auroc(strength):
        model = LogisticRegression(C=strength, solver="liblinear")
        model.fit(features[:border], labels[:border])
        return roc_auc_score(labels[border:], model.decision_function(features[border:]))

    with threadpool_limits(1):  # BLAS threads make these small fits ten times slower.
        return max(map(auroc, (0.01, 0.03, 0.1, 0.3)))


@pytest.mark.parametrize(
    ("layout", "name", "flags"),
    [
        ("criteo", "criteo/kaggle_20k.tsv", []),
        ("avazu", "avazu/train_10k.csv", ["--all-categorical"]),
    ],
)
def test_the_small_recipe_reaches_logistic_regression(tmp_path, layout, name, flags):
    regression = regression_auroc(layout, SAMPLES.parent / name)
    assert regression > 0.65  # A broken baseline would be easy to reach.
    flags = [*flags, "--split", "0.8,0.2", "--freq-threshold", 2]
    assert prepare_to(tmp_path / "data", SAMPLES.parent / name, *flags, layout=layout) == 0
    recipe = f"--recipe {ROOT}/examples/small_clicks.toml --keep-checkpoints 0"
    seeds = {str(seed): f"{recipe} --seed {seed}" for seed in range(5)}
    runs = train_many(None, tmp_path / "data", tmp_path, seeds)
    assert np.mean([summary(run)["val"]["auroc"] for run in runs.values()]) >= regression


def test_every_labelled_sample_equals_pandas_and_trains(tmp_path):
    runs, held_out, names = {}, {}, CRITEO_COLUMNS
    for layout, path, reading in [
        ("criteo", SAMPLES / "kaggle_20k.tsv", {"sep": "\t", "names": names}),
        ("criteo", SAMPLES / "kaggle_header_floats_200.csv", {"header": 0, "names": names}),
        ("criteo", SAMPLES / "terabyte_day_0_1k.gz", {"sep": "\t", "names": names}),
        ("avazu", SAMPLES.parent / "avazu/train_10k.csv", {}),
    ]:
        raw, out = pd.read_csv(path, dtype=str, **reading), tmp_path / path.stem
        assert prepare_to(out, path, "--split", "0.8,0.2", layout=layout) == 0
        assert_equals_pandas(out, raw, len(raw) * 8 // 10)
        runs[path.stem] = f"{SMALL_MODEL} --dataset-dir {out}"
        held_out[path.stem] = len(raw) - len(raw) * 8 // 10
    folders = train_many(2, tmp_path, tmp_path / "runs", runs)
    assert {name: summary(run)["val"]["samples"] for name, run in folders.items()} == held_out


def test_the_competitions_test_file_is_called_unlabelled(tmp_path, capsys):
    assert prepare("kaggle_unlabelled_2k.tsv", tmp_path) == 2
    assert "unlabelled" in capsys.readouterr().err
