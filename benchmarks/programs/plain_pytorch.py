"""The Terabyte model in plain PyTorch with SGD. All rows and all samples are on the device."""

import argparse
import json
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from torch import nn

_UNTIMED_STEPS = 10


def numbers(text: str) -> list[int]:
    return list(map(int, text.split(",")))


def layers(sizes: list[int]) -> nn.Sequential:
    pairs = ((nn.Linear(*shape), nn.ReLU(inplace=True)) for shape in pairwise(sizes))
    return nn.Sequential(*(layer for pair in pairs for layer in pair))


class Dlrm(nn.Module):
    """One table holds all features' rows, which is faster than a table for each."""

    def __init__(self, dense: int, sizes: list[int], bottom: list[int], top: list[int]) -> None:
        super().__init__()
        self.rows = nn.Embedding(sum(sizes), bottom[-1], sparse=True)
        nn.init.uniform_(self.rows.weight, -0.01, 0.01)
        self.starts = torch.tensor([0, *sizes[:-1]]).cumsum(0)
        first, second = torch.triu_indices(len(sizes) + 1, len(sizes) + 1, 1)
        self.pairs = first * (len(sizes) + 1) + second
        self.bottom = layers([dense, *bottom])
        self.top = layers([bottom[-1] + len(self.pairs), *top])[:-1]

    def forward(self, dense: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        hidden = self.bottom(dense)
        vectors = torch.cat([hidden[:, None], self.rows(ids + self.starts).to(hidden.dtype)], 1)
        products = torch.bmm(vectors, vectors.mT).flatten(1).index_select(1, self.pairs)
        return self.top(torch.cat([hidden, products], 1)).squeeze(1)


def main(given: argparse.Namespace) -> None:
    torch.set_default_device(given.device)
    torch.set_float32_matmul_precision("high")
    table = pq.read_table(given.dataset_dir / "train")

    def batches(prefix: str) -> tuple[torch.Tensor, ...]:
        columns = [table[name].to_numpy() for name in table.column_names if name.startswith(prefix)]
        return torch.tensor(np.stack(columns, 1)).split(given.batch_size)

    dense, ids, labels = map(batches, ("int_", "cat_", "label"))
    shape = given.dense_arch_layer_sizes, given.over_arch_layer_sizes
    model = Dlrm(dense[0].shape[1], given.num_embeddings_per_feature, *shape)
    torch.set_default_device(None)  # It would slow every call down.
    optimizer = torch.optim.SGD(model.parameters(), given.learning_rate)
    steps = min(len(ids), given.limit_train_batches)
    for step in range(steps):
        with torch.autocast(given.device, torch.bfloat16, given.precision == "bf16"):
            logits = model(dense[step], ids[step])
        clicks = labels[step][:, 0].float()
        loss = nn.functional.binary_cross_entropy_with_logits(logits.float(), clicks)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step + 1 == _UNTIMED_STEPS:
            loss.item()  # Waits for the device.
            started = time.perf_counter()
    figures = {"loss": loss.item()}
    samples = (steps - _UNTIMED_STEPS) * given.batch_size
    figures["samples_per_second"] = samples / (time.perf_counter() - started)
    given.out.mkdir(exist_ok=True)
    (given.out / "summary.json").write_text(json.dumps({"train": figures}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    for kind, names in (
        (Path, "dataset-dir out"),
        (str, "device precision"),
        (int, "batch-size limit-train-batches"),
        (float, "learning-rate"),
        (numbers, "num-embeddings-per-feature dense-arch-layer-sizes over-arch-layer-sizes"),
    ):
        for name in names.split():
            parser.add_argument(f"--{name}", type=kind, required=True)
    main(parser.parse_known_args()[0])  # The others are hpcrec's own flags.
