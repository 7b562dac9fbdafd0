"""`train`, in which one rank gets SIGKILL. Arguments: MOMENT CALL RANK, then those of hpcrec."""

import os
import signal
import sys
from itertools import count

from hpcrec.checkpoints import manifest, parts, shelf
from hpcrec.cli.main import main
from hpcrec.comm.launcher import launched_rank
from hpcrec.embedding.engine import EmbeddingEngine
from hpcrec.embedding.planner import SlotPlanner
from hpcrec.embedding.stores.host import HostStore
from hpcrec.tasks.click import ClickTask
from hpcrec.training.run_folder import RunFolder

MOMENTS = {
    "update": (EmbeddingEngine, "update"),
    "first rows": (SlotPlanner, "changed_in"),
    "later rows": (HostStore, "items"),
    "tensors": (parts, "write_tensors"),
    "manifest": (manifest.Manifest, "write"),
    "publishing": (shelf, "_sync"),
    "removing": (shelf.shutil, "rmtree"),
    "restoring": (HostStore, "write"),
    "scoring": (ClickTask, "score"),
    "summary": (RunFolder, "finish"),
}

owner, name = MOMENTS[sys.argv[1]]
original, calls = getattr(owner, name), count(1)


def fatal(*arguments, **options):
    if next(calls) == int(sys.argv[2]) and launched_rank() == int(sys.argv[3]):
        os.kill(os.getpid(), signal.SIGKILL)
    return original(*arguments, **options)


setattr(owner, name, fatal)
sys.exit(main(sys.argv[4:]))
