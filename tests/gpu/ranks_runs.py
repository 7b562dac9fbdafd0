"""Runs of `train` in one process, given as {folder: flags}. One that fails does not stop the next.

With --slow, updates and loads are held back on their streams, and hidden synchronizations fail.
With --apart, ranks on one GPU pass for ranks on several hosts, which NCCL joins over loopback.
"""

import json
import os
import sys
from contextlib import ExitStack
from unittest.mock import patch

import torch

from hpcrec.cli.main import main
from hpcrec.comm.launcher import launched_rank
from hpcrec.embedding.cache.transfers import Transfers
from hpcrec.embedding.engine import EmbeddingEngine
from hpcrec.training.setup import machine
from hpcrec.training.trainer import Trainer

CYCLES = 50_000_000


def delayed(method):
    def run(*arguments):
        torch.cuda._sleep(CYCLES)
        return method(*arguments)

    return run


def strict(train):
    def steps(*arguments):
        try:
            for step in train(*arguments):
                torch.cuda.set_sync_debug_mode("error")  # It allows waiting for an event.
                yield step
        finally:
            torch.cuda.set_sync_debug_mode("default")

    return steps


SLOW = (
    (EmbeddingEngine, "update", delayed),
    (Transfers, "load", delayed),
    (Trainer, "train", strict),
)

for folder, flags in json.loads(sys.argv[1]).items():
    print(f"== {folder}", file=sys.stderr, flush=True)
    with ExitStack() as patches:
        for owner, name, wrap in SLOW if "--slow" in flags else ():
            patches.enter_context(patch.object(owner, name, wrap(getattr(owner, name))))
        if "--apart" in flags:
            os.environ |= {"NCCL_HOSTID": f"host {launched_rank()}", "NCCL_NET": "Socket"}
            patches.enter_context(patch.object(machine, "ranks_share_a_gpu", return_value=False))
        given = (flag for flag in flags if flag not in ("--slow", "--apart"))
        main(["train", "--out", folder, *given])
