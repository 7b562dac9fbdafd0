"""The time of one request to `hpcrec.load(...).predict`, against onnxruntime on the same model."""

import json
import sys

from benchmarks.prepare import on_one_core, run_measured
from benchmarks.settings import Setup
from benchmarks.sheet import Sheet
from benchmarks.sides import has
from hpcrec.data.raw.config import SynthConfig
from hpcrec.data.synth.clicks import synth

_HPCREC = [sys.executable, "-m", "hpcrec"]
_ROWS, _TARGET_ROWS = 50_000, "500"
_SHORT = "--max-steps 5 --limit-val-batches 1 --limit-test-batches 1 --global-batch-size 2048"
# The smaller the model, the more the cost of encoding shows.
_MODELS = {
    "the default DLRM": "",
    "a small DLRM": "--embedding-dim 16 --dense-arch-layer-sizes 64,16 "
    "--over-arch-layer-sizes 64,1",
}


def measure_latency(setup: Setup, sheet: Sheet) -> None:
    if not has("onnxruntime"):
        sheet.unchecked.append("latency, as onnxruntime is not installed")
        return
    log, data = (folder := setup.folder()) / "log.tsv", folder / "data"
    synth("criteo", log, SynthConfig(rows=_ROWS))
    run_measured([*_HPCREC, "prepare", "criteo", log, "--out", data])
    for title, flags in _MODELS.items():
        run, model, served = map(setup.folder().joinpath, ("run", "model", "served"))
        train = "train", "--dataset-dir", data, "--out", run, *f"{_SHORT} {flags}".split()
        run_measured([*_HPCREC, *train])
        run_measured([*_HPCREC, "export", run, "--out", model])
        run_measured([*_HPCREC, "export", run, "--out", served, "--format", "onnx"])
        program = [*on_one_core(), sys.executable, "-m", "benchmarks.programs.latency"]
        outputs = (
            run_measured([*program, model, served / "model.onnx", log]) for _ in range(setup.rounds)
        )
        rounds = [json.loads(one["output"].splitlines()[-1]) for one in outputs]
        sheet.comparisons(f"Milliseconds for raw Criteo rows and {title}, against onnxruntime")
        for rows in rounds[0]:
            for place, figure in enumerate(("median", "99th percentile")):
                sides = ([one[rows][side][place] for one in rounds] for side in rounds[0][rows])
                target = 2 if rows == _TARGET_ROWS else None
                sheet.compare(
                    f"Batch of {rows}, {figure}, {title}", *sides, digits=2, at_most=target
                )
