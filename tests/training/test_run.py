"""What a run prints and leaves behind."""

import json
import logging
import os
import pty
import re
import shutil
import subprocess
import tomllib

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

from hpcrec.cli.main import printing_log
from hpcrec.data.clicks.frequencies import SAVED_COUNTS
from hpcrec.storage.lock import output_folder
from hpcrec.training.logs import console
from tests.encoded import SIZES_FLAG
from tests.launch import (
    HPCREC,
    SMALL_MODEL,
    TIMEOUT_SECONDS,
    assert_one_error,
    environment,
    headline,
    probabilities,
    run,
    summary,
    train_many,
    under_mpirun,
)


@pytest.fixture(scope="module")
def finished(prepared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / 'a "run" é'
    flags = "--batch_size 35 --epochs 2 --log-every 20 --shuffle_batches True --save-predictions"
    command = [*HPCREC, "train", "--dataset-dir", prepared.name, "--out", folder, *flags.split()]
    return folder, run(command, ranks=2, cwd=prepared.parent).stdout


def test_every_test_row_is_scored_once_in_order_and_as_scikit_learn_would(finished, prepared):
    saved = pd.read_parquet(finished[0] / "test_predictions.parquet")
    assert list(saved.columns) == ["label", "probability"]
    assert saved["label"].tolist() == pd.read_parquet(prepared / "test")["label"].tolist()
    assert headline(summary(finished[0])["test"]) == pytest.approx(
        {
            "samples": 401,
            "auroc": roc_auc_score(saved["label"], saved["probability"]),
            "accuracy": accuracy_score(saved["label"], saved["probability"] > 0.5),
            "log_loss": log_loss(saved["label"], saved["probability"]),
        }
    )


def test_the_summary(finished):
    figures = summary(finished[0])
    assert (figures["ranks"], figures["dense_backend"]) == (2, "horovod")
    assert (figures["train"]["steps"], figures["train"]["samples"]) == (92, 6400)
    assert sum(figures["train"]["rows_decoded"]) == 6400
    assert figures["train"]["samples_per_second"] > 0
    assert figures["peak_memory_bytes"] > 100e6
    assert 0 < figures["cache"]["hit_rate"] < 1
    assert figures["val"]["samples"] == 400
    assert figures["val_by_epoch"][0]["auroc"] > 0.6


def test_the_log_has_plain_lines(finished):
    folder, output = finished
    figures = summary(folder)
    for text in ("Model: DLRM", "Optimizer: adagrad", "Global batch: 70"):
        assert output.count(text) == 1
    assert figures["cache"]["borrowed"] and "--cache-rows" not in output  # It was given no size.
    assert "\r" not in output
    assert "\033" not in output
    assert re.findall(r"^AUROC over (\w+) set: ([\d.]+)\.$", output, re.MULTILINE) == [
        *(("val", f"{epoch['auroc']:.6f}") for epoch in figures["val_by_epoch"]),
        ("test", f"{figures['test']['auroc']:.6f}"),
    ]
    assert f"Accuracy over test set: {figures['test']['accuracy']:.6f}." in output
    logged = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    assert [record["step"] for record in logged] == [20, 40, 46, 60, 80, 92]
    assert len(re.findall(r"loss [\d.]+ [\d,]+ samples/s hit rate [\d.]+%\n", output)) == 6


def test_a_terminal_gets_a_bar(tmp_path):
    ours, theirs = pty.openpty()
    # Linux cuts this name within a character. It stands between mpirun and the rank.
    (wrapper := tmp_path / ("ä" * 8)).write_text('#!/bin/sh\n"$@"\nexit $?\n', encoding="utf-8")
    wrapper.chmod(0o755)
    command = [wrapper, *HPCREC, "train", "--limit-train-batches", "3", *SMALL_MODEL.split()]
    with subprocess.Popen(
        ["timeout", "--foreground", str(TIMEOUT_SECONDS), *map(str, under_mpirun(2, command))],
        cwd=tmp_path,
        env=environment(),
        stdin=subprocess.DEVNULL,
        stdout=theirs,
    ) as process:
        assert process.wait() == 0
    os.set_blocking(ours, False)
    assert re.search(
        rb"\repoch 1 step 1/3 loss .* samples/s hit rate .* \|", os.read(ours, 1 << 16)
    )
    os.close(ours)
    os.close(theirs)

    (folder,) = (tmp_path / "runs").iterdir()  # Random data, and no --out.
    assert summary(folder)["train"]["samples"] == 3 * 256
    assert summary(folder)["test"]["auroc"] == pytest.approx(0.5, abs=0.05)


def test_a_warning_beside_the_bar_is_marked_as_one(monkeypatch, capsys):
    monkeypatch.setattr(console, "output_is_terminal", lambda: True)
    with printing_log(is_root=True):
        (terminal := console.Console(is_root=True)).bar(0.5, "epoch 1")
        logging.getLogger("hpcrec.training").warning("take care")
        terminal.clear()
    assert "hpcrec: warning: take care\n" in "".join(capsys.readouterr())


def test_config_toml_reproduces_the_run_from_anywhere(finished, tmp_path):
    recipe = finished[0] / "config.toml"
    assert tomllib.loads(recipe.read_text())["global_batch_size"] == 70
    run([*HPCREC, "train", "--recipe", recipe, "--out", "again"], ranks=2, cwd=tmp_path)
    assert probabilities(tmp_path / "again").tobytes() == probabilities(finished[0]).tobytes()
    assert (tmp_path / "again/config.toml").read_text() == recipe.read_text()


def test_a_finished_run_is_replaced_only_when_asked(finished, tmp_path):
    folder = shutil.copytree(finished[0], tmp_path / "run")
    before = {path: path.read_bytes() for path in folder.rglob("*.*")}
    command = [*HPCREC, "train", "--out", folder, "--limit-train-batches", 1, *SMALL_MODEL.split()]
    assert_one_error(run(command, ranks=2, check=False), 2, "holds another run", "--overwrite")
    mistyped = run([*command, "--overwrite", "--dataset-dir", tmp_path / "typo"], check=False)
    assert_one_error(mistyped, 2, "typo does not exist")
    with output_folder(folder):
        assert_one_error(run([*command, "--overwrite"], check=False), 2, "another job")
    assert {path: path.read_bytes() for path in folder.rglob("*.*")} == before
    run([*command, "--overwrite"])
    assert summary(folder)["train"]["steps"] == 1
    assert not (folder / "test_predictions.parquet").exists()


def test_encoded_parquet_trains_and_its_counts_warm_the_cache(encoded, tmp_path):
    common = f"{SIZES_FLAG} {SMALL_MODEL} --save-predictions --cache-ratio 0.1 --batch-size 20"
    runs = train_many(
        2,
        encoded,
        tmp_path,
        {
            "uncounted": f"{common} --freq-sample-fraction 0",
            "counted": common,
            "saved": f"{common} --pin_memory --num_workers 2 --dataset_name criteo_kaggle",
            "limits": f"{common} --limit_train_batches 3 --limit_val_batches 0 "
            "--limit_test_batches 2",
        },
    )
    hit_rate = {name: summary(folder)["cache"]["hit_rate"] for name, folder in runs.items()}
    assert hit_rate["uncounted"] < hit_rate["counted"] == hit_rate["saved"] == 1
    assert np.array_equal(probabilities(runs["uncounted"]), probabilities(runs["saved"]))
    saved = pd.read_parquet(encoded / SAVED_COUNTS).query("tables == 1")
    expected = pd.read_parquet(encoded / "train")["cat_1"].value_counts()
    assert sorted(zip(saved["ids"], saved["counts"], strict=True)) == sorted(expected.items())
    limited = summary(runs["limits"])
    assert [limited[part]["samples"] for part in ("train", "val", "test")] == [120, 0, 80]
