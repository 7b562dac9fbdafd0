import sys

import numpy as np
import pytest

from tests.launch import SMALL_MODEL, losses, probabilities, run, summary, train_many


@pytest.fixture(scope="module")
def runs(prepared, tmp_path_factory):
    common = f"{SMALL_MODEL} --learning-rate 0.3 --global-batch-size 64 --log-every 1"
    flags = {
        name: f"{common} --save-predictions --precision {name}"
        for name in ("fp32", "tf32", "bf16", "fp16")
    }
    return train_many(2, prepared, tmp_path_factory.mktemp("precision"), flags)


@pytest.mark.parametrize(("name", "tolerance"), [("bf16", 1e-2), ("fp16", 1e-3)])
def test_low_precision_follows_float32_and_its_scores_do_not_tie(runs, name, tolerance):
    assert 0 < np.abs(losses(runs[name]) - losses(runs["fp32"])).max() < tolerance
    assert len(np.unique(probabilities(runs[name]))) > 395


def test_tf32_is_float32_on_a_cpu(runs):
    assert np.array_equal(probabilities(runs["tf32"]), probabilities(runs["fp32"]))


def test_an_overflow_on_one_rank_makes_all_skip_the_step_and_halve_the_scale(prepared, tmp_path):
    flags = f"{SMALL_MODEL} --precision fp16 --limit-train-batches 6".split()
    program = [sys.executable, "-m", "tests.training.ranks_overflow"]
    run([*program, "train", "--dataset-dir", prepared, "--out", tmp_path, *flags], ranks=2)
    assert summary(tmp_path)["train"]["skipped_steps"] == 1
