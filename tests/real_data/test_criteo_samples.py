"""Real Criteo rows, from the folder in HPCREC_CRITEO_SAMPLES."""

import os
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from hpcrec.cli.main import main
from tests.launch import summary, train_many

SAMPLES = Path(os.environ["HPCREC_CRITEO_SAMPLES"])


def prepare(name, out):
    return main(["prepare", "criteo", str(SAMPLES / name), f"--out={out}", "--split=0.8,0.1,0.1"])


def test_the_defaults_learn_more_than_the_numeric_columns_hold(tmp_path):
    assert prepare("kaggle_20k.tsv", tmp_path / "data") == 0
    runs = train_many(2, tmp_path / "data", tmp_path, {str(s): f"--seed {s}" for s in range(5)})
    figures = [summary(folder) for folder in runs.values()]
    assert {run["dense_backend"] for run in figures} == {"horovod"}
    assert np.mean([run[split]["auroc"] for run in figures for split in ("val", "test")]) >= 0.73


@pytest.mark.parametrize(
    ("name", "rows"), [("kaggle_header_floats_200.csv", 160), ("terabyte_day_0_1k.gz", 800)]
)
def test_other_copies_prepare(tmp_path, name, rows):
    assert prepare(name, tmp_path) == 0
    assert len(pq.read_table(tmp_path / "train")) == rows


def test_the_competitions_test_file_is_called_unlabelled(tmp_path, capsys):
    assert prepare("kaggle_unlabelled_2k.tsv", tmp_path) == 2
    assert "unlabelled" in capsys.readouterr().err
