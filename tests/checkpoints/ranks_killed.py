"""`train`, in which one rank gets SIGKILL. Arguments: [[moment, call, rank]...], then hpcrec's.

A lone rank takes several kills, each in a fork made before MPI starts, which spares the imports.
"""

import json
import os
import signal
import sys
from itertools import count

from hpcrec.runtime.imports import heavy_imports

with heavy_imports():
    import numba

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
    "first rows": (SlotPlanner, "changed_in"),
    "later rows": (HostStore, "items"),
    "tensors": (parts, "write_tensors"),
    "manifest": (manifest.Manifest, "write"),
    "publishing": (manager, "sync_folder"),
    "removing": (manager.shutil, "rmtree"),
    "restoring": (HostStore, "write"),
    "scoring": (ClickTask, "score"),
    "summary": (RunFolder, "finish"),
}


def train_until_killed(moment, call, rank):
    owner, name = MOMENTS[moment]
    original, calls = getattr(owner, name), count(1)

    def fatal(*arguments, **options):
        if next(calls) == call and launched_rank() == rank:
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*arguments, **options)

    setattr(owner, name, fatal)
    sys.exit(main(sys.argv[2:]))


*earlier, last = json.loads(sys.argv[1])
if earlier:  # What each fork would load for itself.
    import pandas  # noqa: F401

    numba.njit(lambda: 0)()
for kill in earlier:
    if not (child := os.fork()):
        train_until_killed(*kill)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
train_until_killed(*last)
