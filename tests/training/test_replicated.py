"""--replicate-below, against plain PyTorch and through checkpoints, export and --init-from."""

import shutil

import numpy as np
import pytest
import torch

from hpcrec.cli.main import main
from tests.inference.commands import hpcrec, predicted
from tests.launch import SMALL_MODEL, losses, probabilities, summary, train_many
from tests.training.plain_pytorch import train_plainly

PLAIN = "--global-batch-size 64 --limit-train-batches 12 --seed 5 --log-every 1 --save-predictions"
PLAIN += " --unseen-rate 0"
SMALL = f"{SMALL_MODEL} --limit-train-batches 4 --mixed-dim-threshold 20 --save-predictions"
SOME, ALL = "--replicate-below 200", "--replicate-below 100000"


@pytest.fixture(scope="module")
def runs(prepared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("replicated")
    flags = {
        "clipped": f"{PLAIN} {SOME} --learning-rate 0.3 --clip-grad-norm 0.2 --sharding table",
        "adam": f"{PLAIN} {ALL} --optimizer adam --learning-rate 0.0001 --eps 1e-4",
        "whole": f"{SMALL} {SOME} --epochs 2",
        "half": f"{SMALL} {SOME}",
        "partitioned half": SMALL,
        "resumed": f"{SMALL} {SOME} --out {folder}/resumed",
        "resumed again": f"{SMALL} {SOME} --out {folder}/resumed --epochs 2",
        "on": f"{SMALL} {SOME} --init-from {folder}/half",
        "partitioned on": f"{SMALL} --init-from {folder}/half",
    }
    return train_many(3, prepared, folder, flags)


@pytest.mark.parametrize(
    ("name", "rate", "settings"),
    [
        ("clipped", 0.3, {"clip": 0.2}),
        ("adam", 0.0001, {"kind": lambda *given: torch.optim.Adam(*given, eps=1e-4)}),
    ],
)
def test_they_train_as_plain_pytorchs_dense_tables(runs, prepared, name, rate, settings):
    expected_losses, expected = train_plainly(prepared, 64, 12, rate, seed=5, **settings)
    np.testing.assert_allclose(losses(runs[name]), expected_losses, atol=1e-5, rtol=0)
    np.testing.assert_allclose(probabilities(runs[name]), expected, atol=1e-5, rtol=0)
    assert (summary(runs[name])["bytes_moved"]["rows"] == 0) == (name == "adam")


def test_a_run_resumes_bit_for_bit(runs):
    assert summary(runs["resumed"])["restarts"] == 1
    assert probabilities(runs["resumed"]).tobytes() == probabilities(runs["whole"]).tobytes()


@pytest.mark.parametrize(("start", "flag"), [("half", ""), ("partitioned half", ALL)])
def test_the_setting_and_the_rank_count_may_change(runs, prepared, tmp_path, start, flag):
    shutil.copytree(runs[start], out := tmp_path / "run")
    hpcrec("train", "--dataset-dir", prepared, "--out", out, *f"{SMALL} {flag} --epochs 2".split())
    assert summary(out)["restarts"] == 1
    np.testing.assert_allclose(probabilities(out), probabilities(runs["whole"]), atol=1e-4)


def test_under_adam_it_is_part_of_the_run(runs, prepared, capsys):
    flags = f"{PLAIN} {SOME} --optimizer adam --learning-rate 0.0001 --eps 1e-4 --epochs 2"
    assert (
        main(["train", f"--dataset-dir={prepared}", f"--out={runs['adam']}", *flags.split()]) == 2
    )
    assert "--replicate-below was 100000, and is now 200" in capsys.readouterr().err


def test_init_from_takes_their_rows(runs):
    on, partitioned, start = (probabilities(runs[n]) for n in ("on", "partitioned on", "half"))
    np.testing.assert_allclose(on, partitioned, atol=1e-4)
    assert np.abs(on - start).max() > 1e-3


def test_an_export_gives_the_runs_scores(runs, raw_log, tmp_path):
    hpcrec("export", runs["whole"], "--out", model := tmp_path / "model")
    scores = predicted(tmp_path, model, raw_log)["probability"].to_numpy()
    np.testing.assert_allclose(scores[-401:], probabilities(runs["whole"]), atol=1e-6)
