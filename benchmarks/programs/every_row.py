"""`train`, after every row of every table has been changed once."""

import sys
from collections.abc import Iterator

import numpy as np
import torch

from hpcrec.batch import Batch
from hpcrec.cli.main import main
from hpcrec.cli.parser import parse
from hpcrec.embedding.keys import pack_keys
from hpcrec.training.logs.progress import Step
from hpcrec.training.trainer import Trainer

_KEYS_PER_STEP = 1 << 14
_train = Trainer.train


def _touch_and_train(trainer: Trainer, batches: Iterator[Batch]) -> Iterator[Step]:
    engine, world = trainer.engine, trainer.world
    sizes = parse(sys.argv[1:])["num_embeddings_per_feature"]
    for table, size in enumerate(sizes):
        for start in range(0, size, _KEYS_PER_STEP):
            ids = np.arange(start + world.rank, min(size, start + _KEYS_PER_STEP), world.size)
            lookup = engine.fetch(engine.request(pack_keys(np.array(table), ids)))
            lookup.weights.grad = torch.full_like(lookup.weights, 1e-4)
            engine.update(lookup, engine.send_gradients(lookup), trainer.update.config.rate)
    yield from _train(trainer, batches)
    usages = world.allgather(engine.usage())
    assert sum(usage.stored_rows + usage.slots for usage in usages) >= sum(sizes)


if __name__ == "__main__":
    Trainer.train = _touch_and_train
    sys.exit(main())
