"""Trains two models on each kind of tables in turns, and prints their speeds as JSON."""

import json
import sys
import time
from collections.abc import Iterator

import numpy as np
import torch
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.datasets.utils import Batch
from torchrec.models.dlrm import DLRM, DLRMTrain

from benchmarks.workload import skewed_ids
from hpcrec.api.job import current_job
from hpcrec.torchrec import CachedEmbeddingBagCollection
from hpcrec.training.logs.progress import UNTIMED_STEPS
from hpcrec.training.setup.machine import keep_freed_memory

_WIDTH, _DENSE, _TURN_STEPS = 64, 13, 10


class _LinearHead(torch.nn.Module):
    """A model so light that the tables take most of a step."""

    def __init__(self, tables: torch.nn.Module, device: torch.device) -> None:
        super().__init__()
        self.tables = tables
        self.head = torch.nn.Linear(_WIDTH * len(tables.embedding_bag_configs()), 1, device=device)

    def forward(self, _: torch.Tensor, features: KeyedJaggedTensor) -> torch.Tensor:
        return self.head(self.tables(features).values())


def _dlrm(tables: torch.nn.Module, device: torch.device) -> DLRM:
    return DLRM(tables, _DENSE, [512, 256, _WIDTH], [512, 512, 256, 1], device)


_MODELS = {"DLRM": _dlrm, "Linear head": _LinearHead}


def _batch(random: np.random.Generator, sizes: list[int], samples: int) -> Batch:
    ids = torch.from_numpy(np.concatenate([skewed_ids(random, size, samples) for size in sizes]))
    names = [f"cat_{number}" for number in range(len(sizes))]
    features = KeyedJaggedTensor(names, ids, lengths=torch.ones_like(ids))
    return Batch(torch.randn(samples, _DENSE), features.sync(), torch.randint(2, (samples,)))


def _tables(side: str, sizes: list[int], device: str, folder: str) -> torch.nn.Module:
    configs = [EmbeddingBagConfig(size, _WIDTH, f"cat_{n}") for n, size in enumerate(sizes)]
    if side != "torchrec":
        store = folder if side.startswith("file") else None
        return CachedEmbeddingBagCollection(
            configs, False, device, cache_ratio=0.01, store_dir=store
        )
    tables = EmbeddingBagCollection(configs, device=torch.device(device))
    for table in tables.embedding_bags.values():
        table.sparse = True  # Or each step would write whole tables of gradients.
    return tables


def _steps(model: DLRMTrain, batches: Iterator[Batch], device: str) -> Iterator[None]:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in batches:
        optimizer.zero_grad()
        loss, _ = model(batch.to(torch.device(device)))
        loss.backward()
        optimizer.step()
        loss.item()
        yield


def main(sizes: list[int], samples: int, steps: int, device: str, folder: str) -> None:
    keep_freed_memory()  # It speeds up every side.
    random = np.random.default_rng(0)
    batches, speeds = [_batch(random, sizes, samples) for _ in range(steps)], {}
    for name, make in _MODELS.items():
        loops = {}
        for side in ("memory", "memory ahead", "file", "file ahead", "torchrec"):
            tables = _tables(side, sizes, device, folder)
            model = DLRMTrain(make(tables, torch.device(device)))
            data = tables.lookahead(batches) if side.endswith("ahead") else iter(batches)
            loops[side] = _steps(model, data, device)
        seconds = dict.fromkeys(loops, 0.0)
        for start in range(0, steps, _TURN_STEPS):
            for side, loop in loops.items():
                for step in range(start, min(start + _TURN_STEPS, steps)):
                    started = time.perf_counter()
                    next(loop)
                    if (step + 1) % _TURN_STEPS == 0:  # No side may work in another's turn.
                        current_job().meanwhile(lambda: None)
                        current_job().wait_for_helper()
                    seconds[side] += (time.perf_counter() - started) * (step >= UNTIMED_STEPS)
        speeds[name] = {side: samples * (steps - UNTIMED_STEPS) / t for side, t in seconds.items()}
    print(json.dumps(speeds))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
