"""Checks what examples/week.sh left in a folder: its server scored as `predict` does."""

import json
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from hpcrec.cli.main import main

week = Path(sys.argv[1])
installed = {path.name for path in week.glob("server/lib/*/site-packages/*")}
assert "onnxruntime" in installed and not installed & {"hpcrec", "torch", "onnx", "pyarrow"}
compared = json.loads((week / "run_2/summary.json").read_text())
assert compared["init_from"]["val"]["samples"] == compared["val"]["samples"] > 0

assert main(["export", f"{week}/best_run", f"--out={week}/model"]) == 0
assert main(["predict", f"{week}/model", f"{week}/requests.csv", f"--out={week}/own.parquet"]) == 0
expected = pq.read_table(week / "own.parquet")["probability"].to_numpy()
assert expected.std() > 1e-3
np.testing.assert_allclose(np.loadtxt(week / "scores.csv", skiprows=1), expected, rtol=0, atol=1e-5)
