"""A dataset of ragged bags, and DLRM on it in plain PyTorch. Only first values come from hpcrec."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import nn

from hpcrec.data.clicks.manifest import CategoricalFeature, DenseFeature, Manifest, Part
from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.initializer import RowInitializer

SIZES, BAG_SIZES = (7, 900, 300), (2, 4, 3)
ROWS = {"train": 301, "validation": 20, "test": 60}  # The last batch leaves a rank empty.
BATCH, RATE = 50, 0.5
SMALLER = "--pooling mean --qr-threshold 500 --mixed-dim-threshold 20"


def write_bags(folder):
    random = np.random.default_rng(0)
    for split, rows in ROWS.items():
        columns = {"label": random.integers(2, size=rows), "int_0": random.random(rows, np.float32)}
        for i, (size, most) in enumerate(zip(SIZES, BAG_SIZES, strict=True)):
            lengths = random.integers(most + 1, size=rows)
            columns[f"cat_{i}"] = [(random.zipf(1.2, n) % size).tolist() for n in lengths]
        (folder / split).mkdir()
        pq.write_table(pa.table(columns), folder / split / "part_0.parquet")
    (folder / "vocabulary").mkdir()
    features = []
    for i, (size, most) in enumerate(zip(SIZES, BAG_SIZES, strict=True)):
        counts = pa.table({"count": np.arange(size, 0, -1)})
        pq.write_table(counts, folder / f"vocabulary/cat_{i}.parquet")
        features.append(CategoricalFeature(f"cat_{i}", size, bag_size=most))
    splits = {split: [Part("part_0.parquet", rows)] for split, rows in ROWS.items()}
    Manifest("table", [], [DenseFeature("int_0", 0, 1)], features, 1, None, splits).write(folder)
    return folder


class PlainBags(nn.Module):
    def __init__(self, smaller):
        super().__init__()
        torch.manual_seed(0)
        self.bottom = nn.Sequential(nn.Linear(1, 16), nn.ReLU(), nn.Linear(16, 8), nn.ReLU())
        self.top = nn.Sequential(nn.Linear(14, 16), nn.ReLU(), nn.Linear(16, 1))
        self.smaller = smaller
        shapes, scales = [(size, 8) for size in SIZES], [size**-0.5 for size in SIZES]
        self.projections = nn.ModuleList([nn.Identity()] * 3)
        if smaller:
            shapes, scales = [(7, 8), (225, 4), (300, 4), (4, 4)], [*scales, 3**0.5]
            self.projections[1], self.projections[2] = (nn.Linear(4, 8, False) for _ in range(2))
        self.tables = nn.ParameterList()
        for i, (rows, width) in enumerate(shapes):
            first = RowInitializer(RowLayout(width, "sgd"), np.array(scales, np.float32), 0)
            self.tables.append(torch.from_numpy(first.make((i << 40) + np.arange(rows))))

    def forward(self, rows):
        vectors = [self.bottom(torch.tensor(rows["int_0"].to_numpy())[:, None])]
        for i, projection in enumerate(self.projections):
            table, bags = self.tables[i], rows[f"cat_{i}"].to_pylist()
            if self.smaller and i == 1:  # The whole table that its two parts stand for.
                table = (table[:, None] * self.tables[3]).flatten(0, 1)
            ids = torch.tensor([value for bag in bags for value in bag], dtype=torch.int64)
            offsets = torch.tensor([0, *map(len, bags[:-1])]).cumsum(0)
            mode = "mean" if self.smaller else "sum"
            vectors.append(projection(nn.functional.embedding_bag(ids, table, offsets, mode=mode)))
        stacked, (first, second) = torch.stack(vectors, 1), torch.triu_indices(4, 4, 1)
        return self.top(torch.cat([vectors[0], (stacked @ stacked.mT)[:, first, second]], 1))[:, 0]


def train_plainly(dataset, smaller, epochs):
    """The test rows' probabilities."""
    model, train = PlainBags(smaller), pq.read_table(dataset / "train")
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    for start in [*range(0, len(train), BATCH)] * epochs:
        rows = train[start : start + BATCH]
        labels = torch.tensor(rows["label"].to_numpy(), dtype=torch.float32)
        loss = nn.functional.binary_cross_entropy_with_logits(model(rows), labels, reduction="sum")
        optimizer.zero_grad()
        (loss / BATCH).backward()
        optimizer.step()
    with torch.no_grad():
        return model(pq.read_table(dataset / "test")).sigmoid().numpy()
