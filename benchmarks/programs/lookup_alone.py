"""`train` with a constant gradient in place of the dense model."""

import functools
import sys

import torch

from benchmarks.warm_memory import WarmMemory
from hpcrec.batch import Batch
from hpcrec.cli.main import main
from hpcrec.cli.parser import parse, train_config
from hpcrec.embedding.engine import Lookup
from hpcrec.runtime.device import Download
from hpcrec.training.pipeline import Pipeline
from hpcrec.training.trainer import Trainer


@functools.cache
def _gradient(shape: torch.Size, device: torch.device) -> torch.Tensor:
    return torch.randn(shape, device=device) * 1e-4


def _step(trainer: Trainer, batch: Batch, lookup: Lookup, pipeline: Pipeline) -> Download:
    engine = trainer.engine
    _memory.free_some()
    with trainer.world.meter.phase("dense"):
        expanded = engine.expand(lookup, once=True)
        expanded.backward(_gradient(expanded.shape, expanded.device))
    pipeline.advance()
    engine.update(lookup, engine.send_gradients(lookup), trainer.update.config.rate)
    return trainer.device.download(expanded.new_zeros(1))


if __name__ == "__main__":
    _memory = WarmMemory(train_config(parse(sys.argv[1:])).reader.limit_train_batches)
    Trainer._step = _step
    sys.exit(main())
