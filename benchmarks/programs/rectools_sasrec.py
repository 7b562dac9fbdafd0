"""RecTools' SASRec on lines of `user item item ...`, validated after each epoch as hpcrec does.

It imports nothing of hpcrec, since RecTools needs an environment of its own. The test items are
dropped at once. Its clock runs only while it trains, so that validating costs it nothing.
"""

import argparse
import gzip
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Trainer, seed_everything
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel

PUBLISHED = {
    "session_max_len": 50, "n_factors": 64, "n_blocks": 1, "n_heads": 1, "dropout_rate": 0.2,
    "n_negatives": 256, "lr": 0.001,
}  # fmt: skip


def quiet_trainer() -> Trainer:
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    return Trainer(accelerator="cpu", enable_model_summary=False, **quiet)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--loss", default="sampled_softmax")
    for name, default in {"threads": 2, "epochs": 200, "patience": 10}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    seed_everything(0)
    with gzip.open(given.lines, "rt") as file:
        users = {int(words[0]): [*map(int, words[1:-1])] for words in map(str.split, file)}
    events = [(user, *event) for user, items in users.items() for event in enumerate(items[:-1])]
    table = pd.DataFrame(events, columns=[Columns.User, Columns.Datetime, Columns.Item])
    table[Columns.Datetime] = pd.to_datetime(table[Columns.Datetime], unit="s")
    dataset = Dataset.construct(table.assign(**{Columns.Weight: 1.0}))
    model = SASRecModel(**PUBLISHED, loss=given.loss, get_trainer_func=quiet_trainer)
    seconds, cpu_seconds, curve = 0.0, 0.0, []
    for epoch in range(1, given.epochs + 1):
        started, cpu_started = time.perf_counter(), time.process_time()
        model.fit_partial(dataset, min_epochs=1, max_epochs=1)
        seconds += time.perf_counter() - started
        cpu_seconds += time.process_time() - cpu_started
        lists = model.recommend(list(users), dataset, k=10, filter_viewed=True)
        hits = lists[lists[Columns.Item] == [users[user][-1] for user in lists[Columns.User]]]
        ndcg = float((1 / np.log2(1 + hits[Columns.Rank])).sum()) / len(users)
        times = {"seconds": seconds, "cpu_seconds": cpu_seconds}
        curve.append({"epoch": epoch, "ndcg@10": ndcg, **times})
        (given.out / "summary.json").write_text(json.dumps({"val_by_epoch": curve}))
        if epoch - max(curve, key=lambda one: one["ndcg@10"])["epoch"] >= given.patience:
            break


if __name__ == "__main__":
    main()
