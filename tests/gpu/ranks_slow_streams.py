"""`train` with updates and loads held back on their streams. Hidden synchronizations fail."""

import sys

import torch

from hpcrec.cli.main import main
from hpcrec.embedding.engine import EmbeddingEngine
from hpcrec.embedding.transfers import Transfers
from hpcrec.training.trainer import Trainer

CYCLES = 50_000_000
train = Trainer.train


def delayed(method):
    def run(*arguments):
        torch.cuda._sleep(CYCLES)
        return method(*arguments)

    return run


def strict(*arguments):
    for step in train(*arguments):
        torch.cuda.set_sync_debug_mode("error")  # It allows waiting for an event.
        yield step
    torch.cuda.set_sync_debug_mode("default")


EmbeddingEngine.update, Transfers.load = delayed(EmbeddingEngine.update), delayed(Transfers.load)
Trainer.train = strict
sys.exit(main())
