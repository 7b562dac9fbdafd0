"""A made-up log with every kind of column, and the flags that name them."""

import numpy as np
import pandas as pd

from hpcrec.cli.main import main

LABELS = ("clicked", "status")
LENGTH = 4
FEATURES = ["--dense", "price", "--categorical", "user,item", "--multi-hot", "tags"]
FLAGS = [
    *("--label", "clicked,status=paid in full", *FEATURES, "--split", "0.6,0.1,0.3"),
    *("--history", "past=item", "--max-history-length", str(LENGTH)),
    *("--weight", "w", "--group", "user", "--segment", "country", "--keep", "id,user"),
]


def made_up(rows=2000, seed=0):
    random = np.random.default_rng(seed)
    items, price = random.integers(30, size=rows), random.normal(size=rows).round(3)
    past = [random.integers(40, size=random.integers(8)) for _ in range(rows)]
    chance = np.where(items % 3 == 0, 0.8, 0.15)
    paid = np.where(price + random.normal(size=rows) > 1, "paid in full", "left")
    return pd.DataFrame(
        {
            "id": np.arange(rows) * 7,
            "clicked": pd.array(random.random(rows) < chance, "Int64"),
            "status": paid,
            "price": price,
            "user": [f"u{user}" if user else None for user in random.integers(60, size=rows)],
            "item": [f"i{item}" for item in items],
            "tags": [[f"t{tag}" for tag in own % 5] for own in past],
            "past": [[f"i{item}" for item in own] for own in past],
            "w": random.integers(4, size=rows) / 2,
            "country": random.choice(["fr", "de", "", "Côte d'Ivoire"], rows),
        }
    ).assign(
        clicked=lambda frame: frame["clicked"].mask(random.random(rows) < 0.1),
        status=lambda frame: frame["status"].mask(random.random(rows) < 0.3),
    )


def labels_of(frame):
    """NaN where missing."""
    paid = (frame["status"] == "paid in full").astype(float).mask(frame["status"].isna())
    return pd.DataFrame({"clicked": frame["clicked"].astype(float), "status": paid})


def prepare(log, out, *flags):
    return main(["prepare", "table", str(log), "--out", str(out), *map(str, flags)])
