"""`train`, in which one rank gets SIGKILL. Arguments: the moment, call and rank, then hpcrec's."""

import os
import signal
import sys
from itertools import count

from hpcrec.checkpoints import manager, manifest, parts
from hpcrec.cli.main import main
from hpcrec.comm.launcher import launched_rank
from hpcrec.embedding.cache.planner import SlotPlanner
from hpcrec.embedding.engine import EmbeddingEngine
from hpcrec.embedding.stores.host import HostStore
from hpcrec.tasks.click.task import ClickTask
from hpcrec.training.state.run_folder import RunFolder

MOMENTS = {
    "update": (EmbeddingEngine, "update"),
    "first rows": (SlotPlanner, "changed_keys"),
    "later rows": (HostStore, "items"),
    "tensors": (parts, "write_tensors"),
    "manifest": (manifest.Manifest, "write"),
    "publishing": (manager, "sync_folder"),
    "removing": (manager.shutil, "rmtree"),
    "restoring": (HostStore, "write"),
    "scoring": (ClickTask, "score"),
    "summary": (RunFolder, "finish"),
}


def fatal(*arguments, **options):
    if next(calls) == int(call) and launched_rank() == int(rank):
        os.kill(os.getpid(), signal.SIGKILL)
    return original(*arguments, **options)


moment, call, rank, *command = sys.argv[1:]
owner, name = MOMENTS[moment]
original, calls = getattr(owner, name), count(1)
setattr(owner, name, fatal)
sys.exit(main(command))
