"""What a run records for reports, through a stop and a second launch."""

import hashlib
import importlib.metadata
import json
import socket
import sys
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hpcrec.cli.main import printing_log
from hpcrec.tasks.click.details import ClickDetails
from hpcrec.training.logs.tensorboard import EventFile
from hpcrec.training.state.launches import Launches
from tests.launch import SMALL_MODEL, summary, train_many


def events(folder):
    reader = EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
    return {
        tag: [(event.step, event.value) for event in reader.Scalars(tag)]
        for tag in reader.Tags()["scalars"]
    }


@pytest.fixture(scope="module")
def run(prepared, tmp_path_factory):
    flags = f"{SMALL_MODEL} --tensorboard --log-every 4 --save-predictions --dense-backend mpi"
    folder = tmp_path_factory.mktemp("recording")
    runs = {"run": flags, "run/.": f"{flags} --epochs 2"}
    return train_many(None, prepared, folder, runs)["run"]


def test_tensorboard_reads_each_logged_step_once(run):
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    curves = events(run / "tensorboard")
    for name in ("loss", "hit_rate", "samples_per_second"):
        assert curves[f"train/{name}"] == [(one["step"], np.float32(one[name])) for one in lines]
    first, second = (np.float32(one["auroc"]) for one in summary(run)["val_by_epoch"])
    assert curves["val/auroc"] == [(13, first), (26, second)]


def test_a_run_goes_on_without_tensorboard(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", None)
    with printing_log(is_root=True), closing(EventFile(tmp_path)) as file:
        file.log({"step": 1, "loss": 0.5})
    assert capsys.readouterr().err.startswith("hpcrec: warning: --tensorboard writes nothing until")
    assert not list(tmp_path.iterdir())


def test_launches_add_up(run):
    launches, figures = json.loads((run / "launches.json").read_text())["launches"], summary(run)
    assert [launch["first_step"] for launch in launches] == [0, 13]
    assert figures["running_seconds"] == sum(launch["seconds"] for launch in launches)
    assert figures["versions"]["torch"] == importlib.metadata.version("torch")
    assert figures["hardware"]["hosts"] == [socket.gethostname()]
    assert figures["dataset_fingerprint"] == figures["identity"]["training_files"]


def test_a_fresh_start_forgets_earlier_launches_unless_it_is_a_requeue(tmp_path, monkeypatch):
    def start(job, restarts):
        monkeypatch.setenv("SLURM_RESTART_COUNT", restarts)
        Launches(tmp_path, {"first_step": 0, "slurm_job": job})
        return len(json.loads((tmp_path / "launches.json").read_text())["launches"])

    assert [start("7", "0"), start("7", "0"), start("7", "1"), start("8", "1")] == [1, 1, 2, 1]


def test_calibration_and_fingerprint_follow_from_the_predictions(run):
    saved = pd.read_parquet(run / "test_predictions.parquet").sort_values("probability")
    bins = pd.DataFrame(summary(run)["test_calibration"])
    assert bins["samples"].sum() == len(saved)
    means = saved.groupby(np.repeat(bins.index, bins["samples"])).mean()
    assert bins["predicted"].tolist() == pytest.approx(means["probability"].tolist())
    assert bins["observed"].tolist() == pytest.approx(means["label"].tolist())
    labels = bytes(saved.sort_index()["label"].tolist())
    assert summary(run)["test_fingerprint"] == hashlib.sha256(labels).hexdigest()[:16]


def test_bins_are_of_equal_size_where_clicks_are_rare():
    random, details = np.random.default_rng(0), ClickDetails()
    logits = np.append(random.normal(-4, 0.5, 20_000), [-1e30, 1e30])
    for piece in np.array_split(logits, 7):
        details.add(piece, piece > -3, None)
    sizes = [one["samples"] for one in details.for_summary()["test_calibration"]]
    assert sizes == pytest.approx([2000] * 10, rel=0.05)
