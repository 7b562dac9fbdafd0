"""RecTools' SASRec on lines of `user item item ...`, validated after each epoch as hpcrec does.

It imports nothing of hpcrec, since RecTools needs an environment of its own. Its clock runs only
while it trains, so that validating costs it nothing. The best epoch is scored on the test items.
"""

import argparse
import copy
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
from rectools.models.nn.transformers.lightning import TransformerLightningModule

PUBLISHED = {
    "session_max_len": 50, "n_factors": 64, "n_blocks": 1, "n_heads": 1, "dropout_rate": 0.2,
    "n_negatives": 256, "lr": 0.001, "loss": "sampled_softmax",
}  # fmt: skip
Users = dict[int, list[int]]


class WithoutPadding(TransformerLightningModule):
    """The same loss. RecTools also scores negatives for the padding, which would take hours."""

    def training_step(self, batch: dict[str, torch.Tensor], batch_idx: int) -> torch.Tensor:
        items, asked = self.torch_model.item_model.get_all_embeddings(), batch["y"] != 0
        states = self.torch_model.encode_sessions(batch, items)[asked]
        candidates = torch.cat([batch["y"][asked, None], batch["negatives"][asked]], 1)
        logits = (states @ items.T).gather(1, candidates)
        return -logits.log_softmax(1)[:, 0].mean()


def quiet_trainer() -> Trainer:
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    return Trainer(accelerator="cpu", enable_model_summary=False, **quiet)


def without_last(users: Users) -> Dataset:
    events = [(user, *event) for user, items in users.items() for event in enumerate(items[:-1])]
    table = pd.DataFrame(events, columns=[Columns.User, Columns.Datetime, Columns.Item])
    table[Columns.Datetime] = pd.to_datetime(table[Columns.Datetime], unit="s")
    return Dataset.construct(table.assign(**{Columns.Weight: 1.0}))


def score(model: SASRecModel, users: Users, histories: Dataset) -> dict[str, float]:
    lists = model.recommend(list(users), histories, k=10, filter_viewed=True)
    hits = lists[lists[Columns.Item] == [users[user][-1] for user in lists[Columns.User]]]
    gains = float((1 / np.log2(1 + hits[Columns.Rank])).sum())
    return {"recall@10": len(hits) / len(users), "ndcg@10": gains / len(users)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", type=Path)
    parser.add_argument("out", type=Path)
    for name, default in {"threads": 2, "epochs": 200, "patience": 10}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    seed_everything(0)
    with gzip.open(given.lines, "rt") as file:
        whole = {int(words[0]): [*map(int, words[1:])] for words in map(str.split, file)}
    users = {user: items[:-1] for user, items in whole.items()}
    dataset, summary = without_last(users), given.out / "summary.json"
    model = SASRecModel(
        **PUBLISHED, get_trainer_func=quiet_trainer, lightning_module_type=WithoutPadding
    )
    seconds, curve, weights = 0.0, [], {}
    for epoch in range(1, given.epochs + 1):
        started = time.perf_counter()
        model.fit_partial(dataset, min_epochs=1, max_epochs=1)
        seconds += time.perf_counter() - started
        curve.append({"epoch": epoch, "seconds": seconds, **score(model, users, dataset)})
        summary.write_text(json.dumps({"val_by_epoch": curve}))
        since_best = epoch - max(curve, key=lambda one: one["ndcg@10"])["epoch"]
        if not since_best:
            weights = copy.deepcopy(model.torch_model.state_dict())
        elif since_best >= given.patience:
            break
    model.torch_model.load_state_dict(weights)
    test = score(model, whole, without_last(whole))
    summary.write_text(json.dumps({"val_by_epoch": curve, "test": test}))


if __name__ == "__main__":
    main()
