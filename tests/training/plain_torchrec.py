"""TorchRec's models under torch's optimizers, on one process. Only first values are hpcrec's."""

import numpy as np
import pandas as pd
import torch
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor

from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.initializer import RowInitializer, default_scales
from hpcrec.models.dlrm.model import Dlrm
from hpcrec.models.dlrm.torchrec_names import to_torchrec
from tests.models.test_dlrm import torchrec_model

NAMES = [f"cat_{i}" for i in range(26)]


def first_model(sizes, config, seed):
    dim = config.embedding_dim
    tables = EmbeddingBagCollection(
        [
            EmbeddingBagConfig(size, dim, name, feature_names=[name])
            for name, size in zip(NAMES, sizes, strict=True)
        ]
    )
    model = torchrec_model(tables, 13, config)
    torch.manual_seed(seed)
    model.load_state_dict(to_torchrec(Dlrm(13, 26, config).state_dict(), config), strict=False)
    first = RowInitializer(RowLayout(dim, "sgd"), default_scales(sizes), seed)
    for table, rows in enumerate(tables.parameters()):
        rows.data.copy_(torch.from_numpy(first.make(np.arange(len(rows)) + (table << 40))))
    return model


class Samples:
    def __init__(self, folder):
        frame = pd.read_parquet(folder)
        self.dense = torch.tensor(frame.filter(like="int_").to_numpy())
        self.ids = torch.tensor(frame[NAMES].to_numpy(np.int64))
        self.labels = torch.tensor(frame["label"].to_numpy(np.float32))

    def logits(self, model, rows=slice(None)):
        ids = self.ids[rows].T.flatten()
        sparse = KeyedJaggedTensor.from_lengths_sync(NAMES, ids, torch.ones_like(ids))
        return model(self.dense[rows], sparse).squeeze(1)


def train_plainly(
    model, samples, batch, steps, dense, sparse, factor, clip=None, pieces=1, decay=0
):
    """`dense` and `sparse` make the optimizers. Returns the losses, and the gradients' norms."""
    tables = list(model.sparse_arch.parameters())
    others = [one for name, one in model.named_parameters() if not name.startswith("sparse_arch")]
    optimizers = dense(others), sparse(tables)
    schedules = [torch.optim.lr_scheduler.LambdaLR(o, lambda i: factor(i + 1)) for o in optimizers]
    every_row, losses, norms = torch.arange(len(samples.labels)), [], []
    for rows in (every_row.split(batch * pieces) * steps)[:steps]:
        model.zero_grad()
        total = 0.0
        for piece in rows.split(batch):
            loss = torch.nn.functional.binary_cross_entropy_with_logits(
                samples.logits(model, piece), samples.labels[piece], reduction="sum"
            )
            (loss / batch / pieces).backward()
            total += loss.item()
        losses.append(total / len(rows))
        norms.append(float(torch.nn.utils.clip_grad_norm_(model.parameters(), clip or np.inf)))
        if isinstance(optimizers[1], torch.optim.SparseAdam):
            for table, ids in zip(tables, samples.ids[rows].T, strict=True):
                used = ids.unique()
                table.data[used] *= 1 - decay * optimizers[1].param_groups[0]["lr"]
                table.grad = torch.sparse_coo_tensor(
                    used[None], table.grad[used], table.shape, check_invariants=True
                )
        for one in (*optimizers, *schedules):
            one.step()
    return np.array(losses), np.array(norms)
