"""The recipe `small-tables` beside plain PyTorch, on ten categorical columns and no numeric one."""

import copy
import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

from hpcrec.cli.flags import Parser
from hpcrec.cli.settings import add_train_flags, train_config
from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.initializer import RowInitializer
from hpcrec.models.inputs import Features
from hpcrec.models.ranking.config import DcnConfig
from hpcrec.models.ranking.dcnv2 import DcnV2
from hpcrec.training.stopping import Position
from tests.inference.commands import hpcrec, refusal
from tests.launch import losses, probabilities, summary

BARS = """--model dcnv2 --embedding-dim 10 --hidden-layer-sizes 400,400,400 --dcn-num-layers 4
--dropout 0.4 --batch-norm --embedding-l2 0.05 --embedding-init-range 1e-4 --replicate-below 100000
--optimizer adam --learning-rate 0.001 --global-batch-size 4096 --clip-grad-norm 10
--shuffle-batches --lr-plateau-factor 0.1 --early-stopping-patience 2 --epochs 100"""
BATCH, RATE, CLIP, UNITS = 128, 0.01, 0.5, 12
# Dropout and the shuffle draw numbers that plain PyTorch cannot.
SMALLER = f"""--recipe small-tables --dropout 0 --shuffle-batches false --global-batch-size {BATCH}
--hidden-layer-sizes {UNITS} --learning-rate {RATE} --clip-grad-norm {CLIP} --unseen-rate 0
--dense-backend mpi --log-every 1 --save-predictions"""
COLUMNS = [f"c{i}" for i in range(10)]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("ten"), np.random.default_rng(0)
    log = pd.DataFrame({c: random.integers(2 + 20 * i, size=900) for i, c in enumerate(COLUMNS)})
    log["label"] = (random.random(900) < 0.2 + 0.5 * log["c0"]).astype(int)
    log.to_csv(folder / "log.csv", index=False)
    flags = f"--label label --categorical {','.join(COLUMNS)} --split 500,200,200 --out"
    hpcrec("prepare table", folder / "log.csv", flags, folder / "data")
    return folder / "data"


class Plain(nn.Module):
    """Only its first weights come from hpcrec."""

    def __init__(self, sizes):
        super().__init__()
        torch.manual_seed(0)
        config = DcnConfig(10, (UNITS,), 4, batch_norm=True)
        first = DcnV2(Features(dense=0, names=tuple(COLUMNS), embedding_dim=10), config)
        self.cross, self.head = first.cross, first.head
        self.deep = nn.Sequential(first.deep[0], nn.BatchNorm1d(UNITS), nn.ReLU())
        rows = RowInitializer(RowLayout(10, "sgd"), np.full(10, 1e-4, np.float32), 0)
        self.tables = nn.ParameterList(
            torch.from_numpy(rows.make(np.arange(size) + (i << 40))) for i, size in enumerate(sizes)
        )

    def forward(self, ids):
        crossed = flat = torch.cat([table[ids[:, i]] for i, table in enumerate(self.tables)], 1)
        for layer in self.cross:
            crossed = crossed + flat * layer(crossed)
        return self.head(torch.cat([crossed, self.deep(flat)], 1)).squeeze(1).sigmoid()


def read(data, split):
    frame = pd.read_parquet(data / split)
    ids = torch.tensor(frame.filter(like="cat_").to_numpy(), dtype=torch.int64)
    return ids, torch.tensor(frame["label"].to_numpy(), dtype=torch.float32)


def train_plainly(data, kind, replicate_below):
    """Each step's loss and rate, and the test probabilities of the best epoch."""
    sizes = [f["size"] for f in json.loads((data / "manifest.json").read_text())["categorical"]]
    model, steps, best, waited = Plain(sizes), [], (0, None), 0
    optimizer = kind(model.parameters(), RATE)
    (group,), validation = optimizer.param_groups, read(data, "validation")
    while waited < 2:
        for ids, labels in zip(*(each.split(BATCH) for each in read(data, "train")), strict=True):
            loss = nn.functional.binary_cross_entropy(model.train()(ids), labels)
            penalty = sum(
                (table if len(table) < replicate_below else table[ids[:, i].unique()])
                .square()
                .sum()
                for i, table in enumerate(model.tables)
            )
            optimizer.zero_grad()
            ((loss + 0.05 / 2 * penalty) * len(ids) / BATCH).backward()
            nn.utils.clip_grad_norm_(model.parameters(), CLIP)
            optimizer.step()
            steps.append((loss.item(), group["lr"]))
        auroc = roc_auc_score(validation[1], model.eval()(validation[0]).detach())
        if auroc > best[0]:
            best, waited = (auroc, copy.deepcopy(model)), 0
        else:
            group["lr"], waited = group["lr"] * 0.1, waited + 1
    return *np.transpose(steps), best[1](read(data, "test")[0]).detach().numpy()


def test_the_recipe_is_barss_command():
    add_train_flags(parser := Parser())
    one, other = (vars(parser.parse_args(text.split())) for text in (BARS, "--recipe small-tables"))
    assert train_config(one) == train_config(other)


@pytest.mark.parametrize(
    ("flags", "kind", "replicate_below"),
    [
        ("", torch.optim.Adam, 100_000),
        ("--optimizer sgd --replicate-below 50", torch.optim.SGD, 50),
    ],
)
def test_it_trains_as_plain_pytorch_does(data, tmp_path, flags, kind, replicate_below):
    hpcrec("train --dataset-dir", data, "--out", tmp_path, SMALLER, flags)
    expected_losses, rates, expected = train_plainly(data, kind, replicate_below)
    log = pd.read_json(tmp_path / "metrics.jsonl", lines=True)
    np.testing.assert_allclose(log["dense_learning_rate"], rates)
    np.testing.assert_allclose(log["sparse_learning_rate"], rates)
    np.testing.assert_allclose(losses(tmp_path), expected_losses, atol=2e-5)
    np.testing.assert_allclose(probabilities(tmp_path), expected, atol=2e-5)
    assert summary(tmp_path)["ended_by"] == "early_stopping" and rates[-1] < RATE


def test_other_regularizers_make_another_run(data, tmp_path, capsys):
    train = "train --dataset-dir", data, "--out", tmp_path, SMALLER, "--epochs 1"
    hpcrec(*train)
    for name in ("dropout", "embedding-l2", "embedding-init-range", "lr-plateau-factor"):
        assert f"--{name} was" in refusal(capsys, *train, f"--{name} 0.5")


def test_batch_norm_needs_more_than_one_sample(data, tmp_path, capsys):
    train = "train --dataset-dir", data, "--out", tmp_path, SMALLER, "--global-batch-size 1"
    hpcrec(*train, "--max-steps 1 --limit-val-batches 1 --limit-test-batches 1")
    assert "Raise --global-batch-size" in capsys.readouterr().err


@pytest.mark.parametrize(("eval_every", "plateaus"), [(0, 2), (5, 3)])
def test_a_validation_that_only_max_steps_caused_is_no_plateau(eval_every, plateaus):
    figures = [(10, 1, 0.7), (13, 2, 0.9), (20, 2, 0.7), (30, 3, 0.8), (40, 4, 0.6), (45, 5, 0.5)]
    history = [dict(zip(("step", "epoch", "auroc"), one, strict=True)) for one in figures]
    assert Position(epoch=5, step=5, history=history).plateaus(eval_every) == plateaus
