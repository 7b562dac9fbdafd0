"""DLRM on one process in plain PyTorch. Only the first embedding values come from hpcrec."""

import json
import math

import numpy as np
import pandas as pd
import torch
from torch import nn

from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.initializer import RowInitializer, default_scales


class PlainDlrm(nn.Module):
    def __init__(self, sizes, seed):
        super().__init__()
        torch.manual_seed(seed)
        shapes = [(13, 512), (512, 256), (256, 64), (415, 512), (512, 512), (512, 256), (256, 1)]
        self.layers = nn.ModuleList(nn.Linear(*shape) for shape in shapes)
        first = RowInitializer(RowLayout(64, "sgd"), default_scales(sizes), seed)
        rows = [first.make(np.arange(size) + (table << 40)) for table, size in enumerate(sizes)]
        self.tables = nn.ParameterList(torch.from_numpy(table) for table in rows)

    def forward(self, frame):
        hidden = torch.tensor(frame.filter(like="int_").to_numpy())
        for layer in self.layers[:3]:
            hidden = layer(hidden).relu()
        ids = torch.tensor(frame.filter(like="cat_").to_numpy(), dtype=torch.int64)
        vectors = torch.stack([hidden, *(t[ids[:, i]] for i, t in enumerate(self.tables))], 1)
        first, second = torch.triu_indices(27, 27, 1)
        hidden = torch.cat([hidden, (vectors @ vectors.mT)[:, first, second]], 1)
        for layer in self.layers[3:-1]:
            hidden = layer(hidden).relu()
        return self.layers[-1](hidden).squeeze(1)


def train_plainly(
    dataset, batch_size, steps, learning_rate, seed, kind=torch.optim.SGD, clip=math.inf
):
    """Each step's loss, and the test rows' probabilities."""
    features = json.loads((dataset / "manifest.json").read_text())["categorical"]
    model = PlainDlrm([feature["size"] for feature in features], seed)
    optimizer = kind(model.parameters(), learning_rate)
    train, losses = pd.read_parquet(dataset / "train")[: steps * batch_size], []
    for start in range(0, len(train), batch_size):
        batch = train[start : start + batch_size]
        labels = torch.tensor(batch["label"].to_numpy(), dtype=torch.float32)
        loss = nn.functional.binary_cross_entropy_with_logits(model(batch), labels)
        optimizer.zero_grad()
        (loss * len(batch) / batch_size).backward()
        nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
        losses.append(loss.item())
    with torch.no_grad():
        return np.array(losses), model(pd.read_parquet(dataset / "test")).sigmoid().numpy()
