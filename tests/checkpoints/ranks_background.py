"""On every rank: runs of `train`, given as {folder: flags}, with the stand-in as their GPU.

In a folder named `in turn`, each checkpoint is written before training goes on. In the others,
its writer takes no row until two more steps are done, so it cannot end unless they overlap.
"""

import json
import sys
import threading
from pathlib import Path
from unittest.mock import patch

import torch

from hpcrec.checkpoints import parts
from hpcrec.cli.main import main
from hpcrec.embedding.engine import EmbeddingEngine
from hpcrec.models.layers import fusion
from hpcrec.training.setup import machine
from tests.standin import install

STANDIN = install()
machine.choose_device = lambda wanted, _: STANDIN if wanted == "cuda" else torch.device("cpu")
fusion._MAX_THREADS = 0  # The CPU then does the very operations that the device does.
update, snapshot, write_rows = EmbeddingEngine.update, EmbeddingEngine.snapshot, parts.write_rows
updates = threading.Semaphore(0)


def counted_update(*arguments):
    update(*arguments)
    updates.release()


def counted_snapshot(engine):
    while updates.acquire(blocking=False):
        pass
    return snapshot(engine)


def late_write(*arguments):
    if threading.current_thread() is not threading.main_thread():
        assert all(updates.acquire(timeout=60) for _ in range(2)), "training stands still"
        Path(out, "overlapped").touch()
    return write_rows(*arguments)


EmbeddingEngine.update, parts.write_rows = counted_update, late_write
for out, flags in json.loads(sys.argv[1]).items():
    in_turn = Path(out).name == "in turn"
    with patch.object(
        EmbeddingEngine, "snapshot", (lambda _: None) if in_turn else counted_snapshot
    ):
        assert main(["train", "--out", out, *flags.split()]) == 0
