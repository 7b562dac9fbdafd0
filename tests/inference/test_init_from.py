import json

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from hpcrec.data.raw.vectors import read_vectors
from hpcrec.errors import InputError
from tests.launch import probabilities, summary


def weights(model):
    return load_file(model / "tables.safetensors") | load_file(model / "dense.safetensors")


def test_going_on_from_a_run_equals_its_second_epoch(runs):
    assert np.array_equal(probabilities(runs / "again"), probabilities(runs / "twice"))
    assert not np.array_equal(probabilities(runs / "again"), probabilities(runs / "own"))


@pytest.mark.parametrize(
    ("old", "new"), [("own", "untrained"), ("sampled", "later_sampled"), ("full", "later_full")]
)
def test_grown_tables_keep_every_old_row(old, new, model_of):
    before, after = weights(model_of(old)), weights(model_of(new))
    assert before.keys() == after.keys()
    assert any(len(after[name]) > len(before[name]) for name in before)
    for name, rows in before.items():
        assert np.array_equal(after[name][: len(rows)], rows), name


def test_the_new_run_resumes_without_the_old_one_and_evaluates(runs):
    assert summary(runs / "resumed")["restarts"] == 1
    assert np.array_equal(probabilities(runs / "resumed"), probabilities(runs / "grown"))
    evaluated = json.loads((runs / "grown/evaluation.json").read_text())
    assert evaluated["test"]["log_loss"] == summary(runs / "grown")["test"]["log_loss"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("unrelated", "--extend"),
        ("older", "mean something else"),
        ("no_data", "Name the rows in --dataset-dir"),
        ("wider", "--pooling was mean"),
        ("grown", "began from other weights"),
        ("own", "leaves its run as it is"),
    ],
)
def test_what_does_not_fit_is_refused(name, words, runs):
    assert words in (runs / f"{name}.refusal").read_text()


def test_a_state_dict_starts_a_run_with_equal_outputs(runs):
    assert np.array_equal(probabilities(runs / "imported"), probabilities(runs / "criteo"))


def test_tables_start_from_pretrained_vectors(runs, model_of):
    values = pd.read_parquet(runs / "own_data/vocabulary/cat_0.parquet")["value"].tolist()
    ids = [values.index(f"a user with the long name {number}") for number in (7, 3)]
    table = weights(model_of("pretrained"))["cat_0"]
    np.testing.assert_allclose(table[ids], np.arange(16).reshape(2, 8) / 100, 1e-6)
    items = weights(model_of("full"))["item_id-list"]  # A few steps later.
    assert np.flatnonzero(np.abs(items - 0.5).max(1) < 0.1).tolist() == [4]


@pytest.mark.parametrize(
    ("text", "words"),
    [("a,1,2,3\n", "4 columns"), ("a,1,2\nb,1,\n", "line 2.*gaps"), ("v,x,y\na,1,z\n", "'z'")],
)
def test_faulty_vectors_are_refused(text, words, tmp_path):
    (tmp_path / "vectors.csv").write_text(text)
    with pytest.raises(InputError, match=words):
        list(read_vectors(tmp_path / "vectors.csv", 2, None))
