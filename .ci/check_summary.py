"""Fails unless a run trained on two ranks: check_summary.py RUN DENSE_BACKEND."""

import json
import sys
from pathlib import Path

run, dense_backend = sys.argv[1:]
path = Path(run) / "summary.json"
summary = json.loads(path.read_text())

expected = {"ranks": 2, "dense_backend": dense_backend}
found = {name: summary[name] for name in expected}
if found != expected:
    sys.exit(f"{path} has {found}, not {expected}. The run's output above says what it used.")
print(f"{path}: {found}, test AUROC {summary['test']['auroc']:.4f}")
