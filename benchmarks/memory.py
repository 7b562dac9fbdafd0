"""Peak memory against what `plan` foretold, and against the same run without a checkpoint."""

import dataclasses
import re
import subprocess
import sys

from benchmarks.settings import Setup
from benchmarks.shapes import TERABYTE_MODEL
from benchmarks.sheet import Sheet
from benchmarks.sides import Case, gigabytes, hpcrec
from benchmarks.workload import TERABYTE, made_up, uniform_ids

_UNIFORM_STEPS = 70


def measure_memory(setup: Setup, sheet: Sheet) -> None:
    usual = setup.case(steps=max(setup.steps // 5, 16))
    large = dataclasses.replace(
        usual, model=TERABYTE_MODEL, batch_size=4 * usual.batch_size, steps=4
    )
    samples = _UNIFORM_STEPS * setup.ranks * setup.batch_size
    data = made_up(setup.folder(), TERABYTE, samples, uniform_ids)
    uniform = dataclasses.replace(usual, workload=data, steps=_UNIFORM_STEPS)
    many_rows = "--optimizer", "adagrad", "--learning-rate", 0.005, "--cache-ratio", 0.001
    in_a_file = (
        *many_rows,
        "--shuffle-batches",
        "--store-dir",
        setup.folder(),
        "--host-memory",
        "128M",
    )
    sheet.comparisons("Peak host GB")
    for name, case, flags in (
        ("Kaggle shape", usual, ()),
        ("Terabyte layers, four times the batch", large, ()),
        ("Uniform ids", uniform, many_rows),
        ("Uniform ids, shuffled, in a file", uniform, in_a_file),
    ):
        saving = gigabytes(hpcrec(case, *flags, "--keep-checkpoints", 1))
        planned = _planned(case, *flags)
        sheet.compare(f"{name}: plan against run", [planned], [saving], 2, 0.75, 1.25)
        if case is uniform:
            plain = gigabytes(hpcrec(case, *flags))
            sheet.compare(f"{name}: saving against not", [saving], [plain], 2, at_most=1.1)


def _planned(case: Case, *flags: object) -> float:
    command = [sys.executable, "-m", "hpcrec", "plan", *case.flags(), "--limit-val-batches=0"]
    output = subprocess.check_output(
        [*map(str, (*command, *flags, "--ranks", case.ranks))], text=True
    )
    return case.ranks * float(re.findall(r"Host memory: ([\d,.]+)", output)[0].replace(",", ""))
