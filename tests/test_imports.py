import gc
import sys
import weakref

from hpcrec.runtime.imports import heavy_imports
from tests.launch import run

SCORING = """
import gc, sys
from hpcrec.runtime.imports import heavy_imports
with heavy_imports():
    import numpy as np
    import hpcrec.training.run
    from hpcrec.metrics import ClickMetrics
assert gc.isenabled() and gc.get_freeze_count() > 100_000

metrics = ClickMetrics()
metrics.add(np.float32([1, -1, 2, 3]), np.float32([1, 0, 0, 1]))
assert not {"tensorboard", "torch._dynamo", "torchmetrics"} & set(sys.modules)
"""


def test_only_the_rank_that_reports_needs_the_slow_imports():
    run([sys.executable, "-c", SCORING], cold=True)


def test_garbage_is_still_collected_when_nothing_was_left_to_import():
    class Cycle:
        def __init__(self):
            self.itself = self

    with heavy_imports():
        garbage = weakref.ref(Cycle())
    gc.collect()
    assert garbage() is None
