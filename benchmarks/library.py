"""The drop-in for TorchRec: with lookahead, without it, and against EmbeddingBagCollection."""

import json
import os
import subprocess
import sys

from benchmarks.settings import Setup
from benchmarks.sheet import Sheet
from benchmarks.sides import has
from hpcrec.errors import JobError

# Of one table, so that TorchRec's fit in memory. With Kaggle's shape, 1% then holds two batches.
_MOST_ROWS = 1_000_000
_STORES = {"memory": "rows in memory", "file": "rows in a file"}


def measure_library(setup: Setup, sheet: Sheet) -> None:
    if not has("torchrec"):
        sheet.unchecked.append("the drop-in for TorchRec")
        return
    sheet.comparisons("The drop-in, in one process with a spare core: samples per second")
    runs = [_run(setup) for _ in range(setup.rounds)]
    for model in runs[0]:
        speeds = {side: [run[model][side] for run in runs] for side in runs[0][model]}
        for store, words in _STORES.items():
            name = f"{model}, {words}: lookahead against none"
            sheet.compare(name, speeds[f"{store} ahead"], speeds[store], at_least=1)
        name = f"{model}: lookahead against EmbeddingBagCollection with sparse gradients"
        sheet.compare(name, speeds["memory ahead"], speeds["torchrec"], at_least=setup.on_cpus(1))


def _run(setup: Setup) -> dict[str, dict[str, float]]:
    sizes = [min(size, _MOST_ROWS) for size in setup.table_sizes]
    case = [sizes, setup.batch_size, setup.steps, setup.device, str(setup.folder())]
    result = subprocess.run(
        [sys.executable, "-m", "benchmarks.programs.drop_in", json.dumps(case)],
        env={**os.environ, "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise JobError(f"a benchmark failed:\n{result.stderr[-4000:]}")
    return json.loads(result.stdout.splitlines()[-1])
