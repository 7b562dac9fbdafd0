"""`predict` against the model's bare forward pass, and its memory on ten times the rows."""

import json
import os
import sys
from functools import partial
from pathlib import Path

from benchmarks.prepare import head_of, on_one_core, run_measured
from benchmarks.settings import Setup
from benchmarks.sheet import Sheet
from benchmarks.sides import Summary
from hpcrec.data.raw.config import SynthConfig
from hpcrec.data.synth.clicks import synth

_HPCREC = [sys.executable, "-m", "hpcrec"]


def measure_predict(setup: Setup, sheet: Sheet) -> None:
    rows, folder = setup.ranks * setup.batch_size * setup.steps, setup.folder()
    log, data, run, model = (folder / name for name in ("log.tsv", "data", "run", "model"))
    synth("criteo", log, SynthConfig(rows=rows))
    tenth = head_of(log, rows // 10)
    run_measured([*_HPCREC, "prepare", "criteo", log, "--out", data])
    short = "--max-steps 20 --limit-val-batches 1 --limit-test-batches 1 --global-batch-size 2048"
    run_measured([*_HPCREC, "train", "--dataset-dir", data, "--out", run, *short.split()])
    exported = run_measured([*_HPCREC, "export", run, "--out", model])
    program = partial(_program, setup.device, model)
    program([], "predict", tenth)  # Compiles the kernels.
    os.sync()
    cores = {"one core": on_one_core(), "all cores": []}
    sides = {"tenth": partial(program, [], "predict", tenth)}
    for name, prefix in cores.items():
        sides[name] = partial(program, prefix, "predict", log)
        sides[f"bare, {name}"] = partial(program, prefix, "forward", log)
    results = setup.in_turns(sides)

    def figures(side: str, name: str) -> list[float]:
        return [result[name] for result in results[side]]

    sheet.comparisons(f"Scoring {rows:,} raw Criteo rows with the default DLRM, without imports")
    for name in cores:
        speeds = figures(name, "rate"), figures(f"bare, {name}", "rate")
        sheet.compare(f"Rows/s on {name}, against the bare forward pass", *speeds, at_least=0.7)
    memory = figures("all cores", "mib"), figures("tenth", "mib")
    sheet.compare("Peak MiB beside mapped files, against a tenth of the rows", *memory, at_most=1.1)
    size = sum(path.stat().st_size for path in model.rglob("*.safetensors")) / 2**20
    sheet.note(
        f"Exporting its {size:,.0f} MiB took {exported['seconds']:.1f} s and "
        f"{exported['mib']:,.0f} MiB, imports included."
    )


def _program(device: str, model: Path, prefix: list[object], side: str, log: Path) -> Summary:
    program = [sys.executable, "-m", "benchmarks.programs.scoring", side, model, log, device]
    return dict(json.loads(run_measured([*prefix, *program])["output"].splitlines()[-1]))
