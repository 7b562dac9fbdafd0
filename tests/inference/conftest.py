"""Runs to export, which one launch trains."""

import json
import sys

import numpy as np
import pandas as pd
import pytest

from tests.encoded import write_dataset
from tests.inference.commands import hpcrec
from tests.launch import SMALL_MODEL, run

SMALL_TABLES = "--qr-threshold 40 --mixed-dim-threshold 10 --mixed-dim-temperature 0.5"
OWN_COLUMNS = "--label clicked --dense price --categorical user,city --multi-hot tags"


def own_table(rows, seed, users):
    random = np.random.default_rng(seed)
    user = random.integers(users, size=rows)
    tags = [random.integers(60, size=random.integers(4)) for _ in range(rows)]
    return pd.DataFrame(
        {
            "id": [f"{row:05}" for row in range(rows)],
            "clicked": (random.random(rows) < 0.2 + 0.6 * (user % 2)).astype(int),
            "price": np.where(random.random(rows) < 0.1, np.nan, random.normal(size=rows).round(2)),
            "user": [f"a user with the long name {number}" for number in user],
            "city": random.choice(["Zürich", "Oslo", "=1+1", None], rows),
            "tags": ["|".join(f"t{tag}" for tag in bag) or None for bag in tags],
        }
    )


@pytest.fixture(scope="session")
def runs(prepared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    own_table(500, 0, users=150).to_csv(folder / "own.csv", index=False)
    prepare = f"prepare table {folder}/own.csv {OWN_COLUMNS} --split 0.6,0.2,0.2"
    hpcrec(prepare, "--out", folder / "own_data")
    hpcrec(prepare, "--out", folder / "hashed_data", "--hash-buckets 50")
    clicks = {
        "criteo": f"{prepared} --limit-train-batches 6",  # Most rows keep their first values.
        "made_bags": f"{prepared} --limit-train-batches 2 --multi-hot-sizes {'3,1,' * 12}2,2",
        "own": f"{folder}/own_data {SMALL_TABLES} --pooling mean --optimizer adam --seed 5 "
        "--interaction dcn --dcn-low-rank-dim 4",
        "hashed": f"{folder}/hashed_data --interaction projection "
        "--interaction-branch1-layer-sizes 16 --interaction-branch2-layer-sizes 8",
        "encoded": f"{write_dataset(folder / 'encoded_data')}",
    }
    commands = [
        f"train {SMALL_MODEL} --save-predictions --out {folder / name} --dataset-dir {flags}"
        for name, flags in clicks.items()
    ]
    script = "import json, sys, hpcrec.cli.main as cli\n"
    script += "sys.exit(any(cli.main(line.split()) for line in json.loads(sys.argv[1])))"
    run([sys.executable, "-c", script, json.dumps(commands)])
    return folder


@pytest.fixture(scope="session")
def model_of(runs):
    def exported(name):
        if not (model := runs / f"{name}_model").exists():
            hpcrec("export", runs / name, "--out", model)
        return model

    return exported
