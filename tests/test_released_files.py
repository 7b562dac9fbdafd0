"""A dataset, a stopped run and its finished model, for clicks and for users' histories.

An earlier release made them from the logs beside the models. Never write them again.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.checkpoints.scripted import run_script
from tests.inference.commands import hpcrec, predicted
from tests.launch import summary

HERE = Path(__file__).parent
DATASETS = {
    "clicks": HERE / "data/format_3",
    "sessions": HERE / "prepare/sessions/format_2/dataset",
}
RUNS, MODELS = HERE / "checkpoints/format_3", HERE / "inference/format_2"
each_task = pytest.mark.parametrize("task", DATASETS)


def assert_scores_as_it_did(model, task, folder):
    found = predicted(folder, model, MODELS / f"{task}.csv").to_pydict()
    expected = json.loads((MODELS / f"{task}.json").read_text())
    assert found.keys() == expected.keys()
    for column, values in expected.items():
        if column.startswith(("probability", "scores")):
            np.testing.assert_allclose(np.hstack(found[column]), np.hstack(values), atol=1e-5)
        else:
            assert found[column] == values


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("released"), {}
    for task, dataset in DATASETS.items():
        run, data = shutil.copytree(RUNS / task, folder / task), folder / f"{task} data"
        command = ["train", "--recipe", run / "config.toml"]
        command += ["--dataset-dir", shutil.copytree(dataset, data)]
        if task == "sessions":  # As the recipe that began it has by now.
            command += ["--successor-rule", "wide"]
            child = [*command, "--init-from", run, "--epochs", "1", "--out", folder / "child"]
            script["child"] = script["child again"] = child, {}
        script[task] = script[f"{task} again"] = [*command, "--out", run], {}
    for name, (status, output) in run_script(None, folder, script).items():
        assert status == 0, output
        assert ("already finished" in output) == name.endswith("again")
    return folder


@each_task
def test_the_model_scores_as_it_did(task, tmp_path):
    hpcrec("verify", MODELS / task)
    assert_scores_as_it_did(MODELS / task, task, tmp_path)


@each_task
def test_the_run_goes_on_to_the_same_model(task, resumed, tmp_path):
    assert summary(resumed / task)["restarts"] == 1
    hpcrec("export", resumed / task, "--out", tmp_path / "model")
    assert_scores_as_it_did(tmp_path / "model", task, tmp_path)


def test_a_run_that_starts_from_its_weights_keeps_its_rule_of_successors(resumed):
    assert 'successor_rule = "near"' in (resumed / "child/config.toml").read_text()


def test_the_click_dataset_reads_its_log_as_it_did(tmp_path):
    dataset, log = DATASETS["clicks"], MODELS / "clicks.csv"
    hpcrec("prepare", log, "--extend", dataset, "--split 48,16,16 --out", tmp_path)
    for split in ("train", "validation", "test"):
        assert pq.read_table(tmp_path / split).equals(pq.read_table(dataset / split))
