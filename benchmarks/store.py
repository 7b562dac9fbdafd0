"""The store in a file against the store in memory, when far more rows are in use than fit."""

import json
from typing import NamedTuple

from benchmarks.settings import Setup
from benchmarks.sheet import Sheet
from benchmarks.sides import Case, Summary, gigabytes, hpcrec, speed
from benchmarks.workload import TERABYTE, made_up, uniform_ids
from hpcrec.embedding.config import RowLayout
from hpcrec.models.config import DlrmConfig

_MODEL = DlrmConfig(128, (512, 256, 128))  # Small layers, which hide less of the store's time.
_LAYOUT = RowLayout(128, "adagrad")
_SAMPLES = 1_600_000  # With uniform ids, enough for 8 GB of rows beyond the cache.
_HOST_MEMORY = 512 << 20
_LEAST_INDEX_BYTES = 13
_FLAGS = "--optimizer adagrad --learning-rate 0.005 --epochs 2 --shuffle-batches"
_FLAGS += " --limit-test-batches 2 --save-predictions"


class _Run(NamedTuple):
    summary: Summary
    predictions: bytes
    revisiting_speed: float


def measure_store(setup: Setup, sheet: Sheet) -> None:
    steps = -(-_SAMPLES // (setup.ranks * setup.batch_size))
    data = made_up(setup.folder(), TERABYTE, _SAMPLES, uniform_ids)
    case = Case(data, setup.device, setup.ranks, setup.batch_size, steps, _MODEL)
    in_file = "--store-dir", setup.folder(), "--host-memory", _HOST_MEMORY
    memory, warm = _run(case), _run(case, *in_file)
    cold = _run(case, *in_file, program="without_page_cache")

    def stored(run: _Run) -> float:
        return run.summary["cache"]["stored_rows"] * _LAYOUT.columns * 4 / 1e9

    sheet.comparisons("The store in a file, against the store in memory")
    for name, run, target in (("warm page cache", warm, 0.7), ("no page cache", cold, None)):
        speeds = [speed(run.summary)], [speed(memory.summary)]
        sheet.compare(f"Samples/s, {name}", *speeds, at_least=target)
        speeds = [run.revisiting_speed], [memory.revisiting_speed]
        sheet.compare(f"Samples/s in the second epoch, {name}", *speeds, at_least=target)
    # The in-memory run without its rows and their index is what a job takes beside its store.
    index = memory.summary["cache"]["stored_rows"] * _LEAST_INDEX_BYTES
    allowed = (
        gigabytes(memory.summary) - stored(memory) + (setup.ranks * _HOST_MEMORY - index) / 1e9
    )
    name = "Peak GB, against the in-memory run with --host-memory in place of its store"
    sheet.compare(name, [gigabytes(warm.summary)], [allowed], digits=2, at_most=1)
    identical = memory.predictions == warm.predictions == cold.predictions
    sheet.note(
        f"{stored(warm):.1f} GB of rows stored, 8 or more: "
        f"{sheet.require('8 GB of rows', stored(warm) >= 8)}. In memory, the run took "
        f"{gigabytes(memory.summary):.1f} GB. Predictions are bit-identical: "
        f"{sheet.require('Identical predictions', identical)}. The store asked for "
        f"{cold.summary['bytes_moved']['store_read'] / 1e9:.1f} GB; without the page cache, "
        f"{cold.summary['disk_bytes_read'] / 1e9:.1f} GB came from the disk."
    )


def _run(case: Case, *flags: object, program: str | None = None) -> _Run:
    summary = hpcrec(case, *_FLAGS.split(), "--log-every", case.steps, *flags, program=program)
    second_epoch = json.loads((case.out / "metrics.jsonl").read_text().splitlines()[-1])
    predictions = (case.out / "test_predictions.parquet").read_bytes()
    summary["disk_bytes_read"] = sum(int(p.read_text()) for p in case.out.glob("disk_bytes_*"))
    return _Run(summary, predictions, second_epoch["samples_per_second"])
