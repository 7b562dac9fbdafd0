"""The row for unseen values, the correction for undersampling, and runs from before both."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from hpcrec.comm.world import World
from hpcrec.data.clicks.dataset import open_dataset
from hpcrec.data.config import DatasetConfig, ReaderConfig
from tests.checkpoints.scripted import run_script
from tests.inference.commands import hpcrec, predicted
from tests.launch import SMALL_MODEL, probabilities, summary

ROWS, TRAINING = 12_000, 9_000
RATE = 0.2
COMMON = (
    f"{SMALL_MODEL} --optimizer adam --learning-rate 0.02 --global-batch-size 48 --epochs 3 "
    "--lr-decay-to-end --save-predictions"
)
AS_RELEASED = f"--undersampling-rate {RATE} --correct-undersampling false --unseen-rate 0"


def visits(seed):
    """A fifth come from visitors who never return, and who click far more than the others."""
    random = np.random.default_rng(seed)
    is_passing = random.random(ROWS) < 0.2
    users = np.where(
        is_passing, (1 + seed) * ROWS + np.arange(ROWS), random.integers(50, size=ROWS)
    )
    clicked = random.random(ROWS) < np.where(is_passing, 0.5, 0.1)
    return pd.DataFrame({"y": clicked.astype(int), "x": random.random(ROWS), "user": users})


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unseen")
    for day in (0, 1):
        visits(day).to_csv(folder / f"{day}.csv", index=False)
    columns = "--label y --dense x --categorical user --split 0.75,0,0.25"
    hpcrec("prepare table", folder / "0.csv", columns, "--out", folder / "data")
    hpcrec("prepare", folder / "1.csv", "--extend", folder / "data", "--out", folder / "later")

    (folder / "old.toml").write_text(f"format_version = 1\nundersampling_rate = {RATE}\n")

    def train(name, flags, **options):
        place = ["--dataset-dir", folder / "data", "--out", folder / name]
        return ["train", *place, *f"{COMMON} {flags}".split()], options

    script = {
        "default": train("default", ""),
        "untrained": train("untrained", "--unseen-rate 0"),
        "corrected": train("corrected", f"--undersampling-rate {RATE} --unseen-rate 0"),
        "released": train("released", AS_RELEASED),
        "stopped": train("resumed", AS_RELEASED, signal=("_step", 0, "SIGUSR1", 5)),
        "refused": train("resumed", f"--undersampling-rate {RATE} --unseen-rate 0.5"),
        "resumed": train("resumed", f"--undersampling-rate {RATE}"),
        "repeated": train("repeated", f"--recipe {folder}/old.toml"),
    }
    results = run_script(None, folder, script)
    assert [status for status, _ in results.values()] == [0, 0, 0, 0, 75, 2, 0, 0], results
    return SimpleNamespace(folder=folder, results=results)


@pytest.mark.parametrize("name", ["data", "later"])
def test_only_values_with_one_training_row_are_hidden_and_only_in_training(name, lab):
    def ids(split, rate, seed=0):
        config = DatasetConfig(dataset_dir=lab.folder / name, unseen_rate=rate)
        source = open_dataset(config, ReaderConfig(), seed, World.alone()).splits[split]
        groups = range(len(source.group_rows))
        return np.concatenate([one["ids"][:, 0] for group in groups for one in source.read(group)])

    stored = pd.read_parquet(lab.folder / name / "train")["cat_0"].to_numpy()
    counts = pd.read_parquet(lab.folder / name / "vocabulary/cat_0.parquet")["count"].to_numpy()
    is_single = counts[stored] == 1
    assert np.array_equal(ids("train", 1), np.where(is_single, 1, stored))
    assert np.array_equal(ids("train", 0), stored)
    some = ids("train", 0.25)
    assert np.array_equal(some[~is_single], stored[~is_single])
    assert (some[is_single] == 1).mean() == pytest.approx(0.25, abs=0.04)
    assert not np.array_equal(some, ids("train", 0.25, seed=1))
    assert np.array_equal(ids("test", 1), ids("test", 0))


def test_unseen_values_get_the_click_rate_of_passing_visitors(lab):
    is_unseen = visits(0)["user"][TRAINING:].to_numpy() >= ROWS
    runs = lab.folder / "default", lab.folder / "untrained"
    assert probabilities(runs[0])[is_unseen].mean() == pytest.approx(0.5, abs=0.05)
    assert summary(runs[0])["test"]["log_loss"] < summary(runs[1])["test"]["log_loss"]


def test_undersampled_scores_are_those_of_the_whole_log_in_training_and_in_predict(lab, tmp_path):
    raw, corrected = (probabilities(lab.folder / name) for name in ("released", "corrected"))
    np.testing.assert_allclose(corrected, raw / (raw + (1 - raw) / RATE), rtol=1e-5)
    is_regular = visits(0)["user"][TRAINING:].to_numpy() < ROWS
    assert corrected[is_regular].mean() == pytest.approx(0.1, abs=0.02)
    for name, expected in (("released", raw), ("corrected", corrected)):
        hpcrec("export", lab.folder / name, "--out", tmp_path / name)
        scores = predicted(tmp_path, tmp_path / name, lab.folder / "0.csv")["probability"]
        np.testing.assert_allclose(scores[TRAINING:], expected, atol=1e-6)


def test_a_state_dict_has_the_correction_in_its_last_bias(lab, tmp_path):
    biases = []
    for name in ("released", "corrected"):
        out = tmp_path / f"{name}.safetensors"
        hpcrec("export", lab.folder / name, "--format torchrec --out", out)
        biases.append(load_file(out)["over_arch.model.1.bias"].item())
    assert biases[1] - biases[0] == pytest.approx(np.log(RATE))


@pytest.mark.parametrize("name", ["resumed", "repeated"])
def test_a_run_from_before_these_settings_goes_on_and_repeats_without_them(name, lab):
    assert not {"unseen_rate", "logit_offset"} & summary(lab.folder / name)["identity"].keys()
    assert np.array_equal(probabilities(lab.folder / name), probabilities(lab.folder / "released"))
    assert "--unseen-rate was 0.0, and is now 0.5" in lab.results["refused"][1]
