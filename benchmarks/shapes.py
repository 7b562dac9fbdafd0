"""Other models and batch sizes, against TorchRec. These have no targets."""

import dataclasses
from collections.abc import Sequence
from functools import partial

from benchmarks.settings import Setup
from benchmarks.sheet import Sheet
from benchmarks.sides import Case, gigabytes, has, hpcrec, speed, torchrec
from benchmarks.workload import TERABYTE
from hpcrec.models.config import DlrmConfig
from hpcrec.training.logs.progress import UNTIMED_STEPS

TERABYTE_MODEL = DlrmConfig(128, (512, 256, 128), (1024, 1024, 512, 256, 1))
_CAPPED_TABLE = 4_000_000  # TorchRec then needs 12 GB, not 91.
_IN_A_FILE = "--host-memory", "16M", "--cache-ratio", 0.001  # Or a short run would not use it.
_BATCH_SIZES = (1024, 8192, 32768)
_FEWEST_TIMED_STEPS = 10


def _terabyte_case(setup: Setup, sizes: Sequence[int]) -> Case:
    steps = max(setup.steps // 5, UNTIMED_STEPS + _FEWEST_TIMED_STEPS)
    return dataclasses.replace(setup.case(steps, sizes), model=TERABYTE_MODEL)


def measure_terabyte(setup: Setup, sheet: Sheet) -> None:
    sheet.comparisons("The Terabyte model")
    capped = _terabyte_case(setup, [min(size, _CAPPED_TABLE) for size in TERABYTE])
    _compare(f"Samples/s, tables capped at {_CAPPED_TABLE:,} rows", capped, setup, sheet)


def measure_whole_terabyte(setup: Setup, sheet: Sheet) -> None:
    sheet.comparisons("The whole Terabyte model")
    whole = hpcrec(_terabyte_case(setup, TERABYTE), *_IN_A_FILE, "--store-dir", setup.folder())
    written = whole["bytes_moved"]["store_written"] / 1e9
    name = f"Samples/s, all 91 GB, in {gigabytes(whole):.1f} GB with {written:.2f} GB sent to disk"
    sheet.compare(name, [speed(whole)], [])


def measure_batches(setup: Setup, sheet: Sheet) -> None:
    steps = {
        size: UNTIMED_STEPS + max(_FEWEST_TIMED_STEPS, setup.steps * 512 // size)
        for size in _BATCH_SIZES
    }
    most = max(size * count for size, count in steps.items())
    case = setup.case(steps=-(-most // setup.batch_size))
    sheet.comparisons("Batch sizes, one round each")
    for size, count in steps.items():
        sized = dataclasses.replace(case, batch_size=size, steps=count)
        _compare(
            f"Samples/s at {size:,} a rank", sized, dataclasses.replace(setup, rounds=1), sheet
        )


def _compare(name: str, case: Case, setup: Setup, sheet: Sheet) -> None:
    sides = {"hpcrec": partial(hpcrec, case)}
    if has("torchrec"):
        sides["TorchRec"] = partial(torchrec, case)
    runs = setup.in_turns(sides)
    cache = runs["hpcrec"][0]["cache"]
    name += f", {case.steps - UNTIMED_STEPS} steps"
    name += ", borrowing" * cache["borrowed"] + ", not evicting" * (not cache["evictions"])
    sheet.compare(
        name, *([speed(s) for s in runs.get(side, [])] for side in ("hpcrec", "TorchRec"))
    )
