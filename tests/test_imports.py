import gc
import sys
import weakref

from hpcrec.imports import heavy_imports
from tests.launch import run

SCORING = """
import gc, sys
from hpcrec.imports import heavy_imports
with heavy_imports():
    import numpy as np
    from hpcrec.metrics import ClickMetrics
assert gc.isenabled() and gc.get_freeze_count() > 100_000

metrics = ClickMetrics()
metrics.add(np.float32([1, -1, 2, 3]), np.float32([1, 0, 0, 1]))
assert metrics.compute()["accuracy"] == 0.75
assert not {"scipy", "torch._dynamo", "torchmetrics", "transformers"} & set(sys.modules)

import torch, torchmetrics
assert torchmetrics.Accuracy("binary")(torch.tensor([1, 0]), torch.tensor([1, 1])) == 0.5
"""


def test_scoring_loads_little_of_torchmetrics_and_leaves_the_rest_usable():
    run([sys.executable, "-c", SCORING])


def test_garbage_is_still_collected_when_nothing_was_left_to_import():
    class Cycle:
        def __init__(self):
            self.itself = self

    with heavy_imports():
        garbage = weakref.ref(Cycle())
    gc.collect()
    assert garbage() is None
