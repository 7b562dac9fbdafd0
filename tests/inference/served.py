"""Runs of every registered model and of users' models, on logs with every kind of column."""

import numpy as np
import pandas as pd

from hpcrec.models.registry import MODELS
from hpcrec.options import defaults_of
from tests.inference.commands import hpcrec
from tests.labels import shop
from tests.launch import ROOT, SMALL_MODEL

CLICK_MODELS = [name for name, spec in MODELS.items() if spec.task == "click"]
ENCODERS = [name for name, spec in MODELS.items() if spec.task == "next-item"]
GRU, AWKWARD = "examples/gru4rec.py:Gru4Rec", "tests/own_models/awkward.py:Awkward"

# The models take these in turn, as each export costs seconds.
_TABLES = (
    "--qr-threshold 20 --mixed-dim-threshold 10 --mixed-dim-temperature 0.5 --pooling mean",
    "--batch-norm --dropout 0.1",
    "--qr-threshold 20 --qr-operation add",
)
_SESSIONS = (
    "--path days --days 1 --objective masked --layers 2 --recipe yoochoose-boosted",
    "--path ratings_data --exclude-seen --session-items false --max-session-length 6",
    "--path bare_days --cosine-scale 0 --max-session-length 3",
)
RESPELLED = {
    "zip code": ["3.0", "3", " 40.00", "-999.0", "007", "7", "", "  "],
    "Größe/m": ["2.5", "2.500", "3.0", "0.25"],
    "job": [" a b", "a b ", "c", " Unknown", "1.10", "1.1", ".0"],
    "is new": ["True", "f", "1.0", "FALSE"],
    "when": ["2024-01-02T10:00:00Z", "2024-01-02 10:00:00+00:00", "2024-01-03T00:00:00.000"],
}


def odd_rows(rows=300):
    """`probability` is an output's name, `size` has two roles, and some values are respelled."""
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "clicked": random.integers(2, size=rows).astype(str),
            "size": random.choice(["3", "40", "-7", "-999", ""], rows),
            "probability": random.choice(["Oslo", "OSLO", "zürich", "Zürich", "Unknown"], rows),
            "tags": ["|".join(random.choice([*"abC", "unknown"], n)) for n in range(5)]
            * (rows // 5),
            **{name: random.choice(cells, rows) for name, cells in RESPELLED.items()},
        }
    )


def ratings(rows=400):
    """In order of time, with repeats, and with items too rare to get an id."""
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "user": np.sort(random.integers(40, size=rows)).astype(str),
            "item": [f"film {int(60 * chance**2)}" for chance in random.random(rows)],
            "device": random.choice(["tv", "phone", ""], rows),
            "stars": random.choice([1, 3, 5, np.nan], rows).astype(np.float32),
            "day": "2024-01-02",
            "place": np.arange(rows),
        }
    )


def lines(folder):
    """For `ranks_commands`. The folder has the days of sessions already."""
    shop.made_up(400).to_parquet(folder / "shop.parquet")
    assert shop.prepare(folder / "shop.parquet", folder / "shop_data", *shop.FLAGS) == 0
    odd_rows().to_csv(folder / "odd.csv", index=False)
    hpcrec(
        f"prepare table {folder}/odd.csv --out {folder}/odd_data --label clicked --dense size",
        "--categorical size,probability,zip*,Gr*,job,is*,when",
        "--multi-hot tags --max-bag-size 2 --ignore-case",
        "--missing-values unknown,-999 --split 0.6,0.1,0.3",
    )
    ratings().to_csv(folder / "ratings.csv", index=False)
    films = {"item": [f"film {n}" for n in range(1, 70)], "genre": [*"abc"] * 23, "year": range(69)}
    pd.DataFrame(films).to_csv(folder / "films.csv", index=False)
    hpcrec(
        f"prepare sessions {folder}/ratings.csv --out {folder}/ratings_data --session user",
        "--item item --categorical device,genre --dense stars,year --split leave-one-out",
        f"--item-features {folder}/films.csv --repeats drop --freq-threshold 3 --time day,place",
    )
    rate = "--optimizer adam --learning-rate 0.05 --global-batch-size 60"
    for place, name in enumerate(CLICK_MODELS):
        has_hidden = "hidden_layer_sizes" in defaults_of(MODELS[name].config)
        sizes = "--embedding-dim 8 --hidden-layer-sizes 8,4" if has_hidden else SMALL_MODEL
        flags = f"{sizes} {rate} {_TABLES[place % len(_TABLES)]}"
        yield f"served_{name} --model {name} --dataset-dir shop_data {flags}"
    own = f"--model {ROOT / AWKWARD} --embedding-dim 4 {rate} --undersampling-rate 0.5"
    yield f"served_awkward --dataset-dir odd_data {own}"
    small = "--embedding-dim 8 --model-width 8 --epochs 1 --no-baselines --negatives 50"
    for place, name in enumerate(ENCODERS):
        yield f"served_{name} --model {name} {small} {_SESSIONS[place % len(_SESSIONS)]}"
    by_inner_product = "--session-items false --exclude-seen false --successor-boost 0"
    by_inner_product += " --max-session-length 3"
    yield f"served_gru --model {ROOT / GRU} {small} --path ratings_data {by_inner_product}"
