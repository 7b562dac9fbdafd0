"""On every rank: fp16 training in which one row gradient overflows, on one rank, in one step."""

import sys

import torch

from hpcrec.cli.main import main
from hpcrec.comm.launcher import launched_rank
from hpcrec.embedding.engine import EmbeddingEngine
from hpcrec.training.optim import precision
from hpcrec.training.trainer import Trainer

BAD_STEP = 3
precision._FIRST_SCALE, precision._STEPS_PER_DOUBLING = 1024.0, 2
expand, step, scales = EmbeddingEngine.expand, Trainer._step, []


def overflowing(engine, lookup, once=False):
    if launched_rank() == 1 and len(scales) == BAD_STEP:
        lookup.weights.register_hook(lambda g: g.index_fill(0, torch.tensor([0]), torch.inf))
    return expand(engine, lookup, once)


def checked(trainer, batch, lookup, pipeline):
    def weights():
        rows = trainer.engine._groups[0].rows.table.read(lookup.parts[0].slots)
        return [
            rows,
            *(parameter.detach().clone() for parameter in trainer.task.model.parameters()),
        ]

    scales.append(float(trainer.precision._scale))
    before, loss = weights(), step(trainer, batch, lookup, pipeline)
    unchanged = [torch.equal(old, new) for old, new in zip(before, weights(), strict=True)]
    assert unchanged == [len(scales) == BAD_STEP] * len(unchanged)
    return loss


EmbeddingEngine.expand, Trainer._step = overflowing, checked
for optimizer in ("adagrad", "adamw"):  # The second would move on a zero gradient.
    scales.clear()
    assert main([*sys.argv[1:], "--optimizer", optimizer, "--overwrite"]) == 0
    assert scales == [1024, 1024, 2048, 1024, 1024, 2048]
