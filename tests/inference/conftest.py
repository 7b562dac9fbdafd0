"""Runs to export, which one launch trains."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest

from tests.encoded import write_dataset
from tests.inference import served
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
        "encoded": f"{write_dataset(folder / 'encoded_data')} --seed 3 --qr-threshold 2000 "
        "--mixed-dim-threshold 100",
    }
    lines = [f"{name} {SMALL_MODEL} --dataset-dir {flags}" for name, flags in clicks.items()]
    lines += [*_new_days(folder, prepared), *_sessions(folder), *served.lines(folder)]
    run([sys.executable, "-m", "tests.inference.ranks_commands", json.dumps(lines)], cwd=folder)
    return folder


def _new_days(folder, prepared):
    own_table(300, 1, users=400).assign(city=[f"city {i % 45}" for i in range(300)]).to_csv(
        folder / "new.csv", index=False
    )
    hpcrec(
        "prepare",
        folder / "new.csv",
        "--extend",
        folder / "own_data",
        "--out",
        folder / "grown_data",
    )
    users = [f"a user with the long name {number}" for number in (7, 3, 9999)]
    vectors = pd.DataFrame(np.arange(24).reshape(3, 8) / 100, users)
    vectors.to_csv(folder / "vectors.csv")
    hpcrec("prepare table", folder / "new.csv", OWN_COLUMNS, "--out", folder / "other_data")
    grown = "--dataset-dir grown_data --global-batch-size 50"
    return [
        "twice --recipe own/config.toml --epochs 2",
        "again --init-from own --dataset-dir own_data",
        f"untrained --init-from own {grown} --limit-train-batches 0 --seed 9 --optimizer sgd",
        f"grown --init-from own {grown}",
        "!copy own gone",
        f"resumed --init-from gone {grown} --max-steps 1",
        "!remove gone",
        f"resumed --init-from gone {grown}",
        "!hpcrec evaluate grown",
        "?unrelated --init-from own --dataset-dir other_data",
        "?older --init-from grown --dataset-dir own_data",
        "?no_data --init-from own",
        "?wider --init-from own --dataset-dir own_data --pooling sum",
        "?grown --init-from again --dataset-dir grown_data",
        "?own --init-from own --dataset-dir own_data --overwrite",
        "!hpcrec export criteo --format torchrec --out criteo.pt",
        f"imported --init-from criteo.pt --dataset-dir {prepared} --limit-train-batches 0",
        f"pretrained {SMALL_MODEL} --dataset-dir own_data --limit-train-batches 0 "
        "--init-vectors user=vectors.csv",
    ]


def _sessions(folder):
    hpcrec("synth yoochoose", folder / "clicks.dat", "--rows 1500")
    hpcrec("synth yoochoose", folder / "later.dat", "--rows 1500 --seed 1")
    # Shorter than the model's limit, and than many of the log's sessions.
    hpcrec(
        "prepare yoochoose", folder / "clicks.dat", "--max-session-length 4 --out", folder / "days"
    )
    hpcrec(
        "prepare", folder / "later.dat", "--extend", folder / "days", "--out", folder / "later_days"
    )
    for day in "12":
        shutil.copytree(folder / "days" / day, folder / "bare_days" / day)
    item = pd.read_parquet(folder / "days/vocabulary/item_id.parquet")["value"][4]
    pd.DataFrame({"item": [int(item)], "vector": [[0.5] * 8]}).to_parquet(folder / "items.parquet")
    small = "--embedding-dim 8 --model-width 8 --epochs 1 --days 1 --no-baselines --negatives 50"
    full, untrained = "--softmax full --objective masked", "--limit-train-batches 0"
    return [
        f"sampled {small} --path days",
        f"full {small} {full} --path days --init-vectors item_id=items.parquet",
        f"bare {small} --path bare_days",
        f"later_sampled --init-from sampled --path later_days --no-baselines {untrained}",
        f"later_full --init-from full --path later_days --no-baselines {untrained}",
    ]


@pytest.fixture(scope="session")
def model_of(runs):
    def exported(name):
        if not (model := runs / f"{name}_model").exists():
            hpcrec("export", runs / name, "--out", model)
        return model

    return exported
