"""The rank count changes only rounding."""

import hashlib

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

from tests.launch import headline, losses, probabilities, summary, train_many
from tests.training.plain_pytorch import train_plainly

CASES = {  # Global batch, most steps, learning rate.
    "fifty steps": (64, 50, 0.3),
    "short last batch": (1066, 4, 1.0),  # Its two samples leave one of three ranks empty.
}


@pytest.fixture(scope="module")
def runs(prepared, tmp_path_factory):
    flags = {
        name: f"--global-batch-size {batch} --limit-train-batches {steps} --learning-rate {rate} "
        "--unseen-rate 0 --seed 5 --log-every 1 --save-predictions"
        for name, (batch, steps, rate) in CASES.items()
    }
    return [train_many(n, prepared, tmp_path_factory.mktemp("ranks"), flags) for n in (1, 2, 3)]


@pytest.mark.parametrize("case", CASES)
def test_one_two_and_three_ranks_agree_with_plain_pytorch(runs, prepared, case):
    expected_losses, expected = train_plainly(prepared, *CASES[case], seed=5)
    assert len(expected_losses) == CASES[case][1]
    test_losses = [log_loss(pd.read_parquet(prepared / "test")["label"], expected)]
    for ranks, by_case in enumerate(runs, 1):
        figures = summary(by_case[case])
        assert (figures["ranks"], figures["dense_backend"]) == (ranks, "horovod")
        np.testing.assert_allclose(losses(by_case[case]), expected_losses, atol=1e-4, rtol=0)
        np.testing.assert_allclose(probabilities(by_case[case]), expected, atol=1e-4, rtol=0)
        test_losses.append(figures["test"]["log_loss"])
    assert np.ptp(test_losses) < 1e-4


@pytest.mark.parametrize("case", CASES)
def test_the_ranks_merged_figures_are_those_of_all_predictions(runs, prepared, case):
    labels = pd.read_parquet(prepared / "test")["label"]
    for by_case in runs:
        figures, saved = summary(by_case[case]), probabilities(by_case[case])
        expected = {
            "samples": len(labels),
            "auroc": roc_auc_score(labels, saved),
            "accuracy": accuracy_score(labels, saved > 0.5),
            "log_loss": log_loss(labels, saved),
        }
        assert headline(figures["test"]) == pytest.approx(expected, rel=1e-9)
        assert (
            figures["test_fingerprint"] == hashlib.sha256(bytes(labels.tolist())).hexdigest()[:16]
        )
        bins = pd.DataFrame(figures["test_calibration"])
        assert bins["samples"] @ bins["predicted"] == pytest.approx(saved.sum())
        assert bins["samples"] @ bins["observed"] == pytest.approx(labels.sum())
