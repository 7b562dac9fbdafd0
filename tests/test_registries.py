"""A built-in model, a metric and an eviction policy each take a class and one line."""

import json
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.launch import probabilities, run, summary

CLASSES = """
import torch
from hpcrec.embedding.cache.eviction import DatasetPolicy
from hpcrec.metrics import SampleMean

class Wide(torch.nn.Module):
    def __init__(self, features, config, shift: float = 0.0):
        super().__init__()
        self.layer = torch.nn.Linear(len(features.names) * features.embedding_dim, 1)
        self.gain, self.shift = config.gain, shift

    def forward(self, inputs):
        return self.gain * self.layer(inputs.embeddings.flatten(1)).squeeze(1) + self.shift

class Brier(SampleMean):
    def of_samples(self, logits, labels):
        return (torch.tensor(logits).double().sigmoid().numpy() - labels) ** 2

class Indifferent(DatasetPolicy):
    def learn(self, keys, counts):
        print("indifferent")
"""
# The lines are added before the rest of hpcrec is imported, as if they stood in its files.
PROGRAM = """
import dataclasses, json, sys
from hpcrec.embedding.cache.policies import POLICIES, PolicySpec
from hpcrec.metrics import METRICS, Metric
from hpcrec.models.config import ModelConfig
from hpcrec.models.registry import MODELS, ModelSpec
from hpcrec.options import option

@dataclasses.dataclass(frozen=True)
class WideConfig(ModelConfig):
    gain: float = option(1.0, "a flag that changes no shape")
    dropout: float = option(0.0, "a flag that XLNet has too")

MODELS["wide"] = ModelSpec("click", "added:Wide", WideConfig)
METRICS["brier"] = Metric("Brier score", False, "added:Brier")
POLICIES["indifferent"] = PolicySpec("added:Indifferent", "any")

from hpcrec.cli.main import main
print([main(command.split()) for command in json.loads(sys.argv[1])])
"""


def test_each_takes_one_line(prepared, raw_log, tmp_path):
    (tmp_path / "added.py").write_text(CLASSES)
    train = f"train --dataset-dir {prepared} --out run --dense-backend mpi --save-predictions"
    train += " --model wide --model-args shift=-1 --eviction indifferent --dropout 0.1 --gain"
    predict = f"predict model {raw_log} --out scores.parquet"
    commands = [f"{train} 3", f"{train} 4", "export run --out model", predict]
    result = run([sys.executable, "-c", PROGRAM, json.dumps(commands)], cwd=tmp_path)
    assert result.stdout.endswith("[0, 2, 0, 0]\n"), result
    assert "--gain was 3.0, and is now 4.0" in result.stderr

    assert "indifferent\n" in result.stdout
    assert "Brier score over val set" in result.stdout and "Log loss over val set" in result.stdout
    saved = probabilities(tmp_path / "run")
    labels = pq.read_table(tmp_path / "run/test_predictions.parquet")["label"].to_numpy()
    brier = np.mean((saved - labels) ** 2)
    assert summary(tmp_path / "run")["test"]["labels"]["label"]["brier"] == pytest.approx(brier)
    scores = pq.read_table(tmp_path / "scores.parquet")["probability"].to_numpy()
    np.testing.assert_allclose(scores[-len(saved) :], saved, atol=1e-6)
