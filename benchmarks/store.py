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
    memory, warm = _compare("a warm page cache", setup, sheet, program=None, target=0.7)
    stored = warm["cache"]["stored_rows"] * _LAYOUT.columns * 4
    # The in-memory run without its rows and their index is what a job takes beside its store.
    beside = (
        memory["peak_memory_bytes"] - stored - memory["cache"]["stored_rows"] * _LEAST_INDEX_BYTES
    )
    allowed = (beside + setup.ranks * _HOST_MEMORY) / 1e9
    name = "Peak GB, against the in-memory run with --host-memory in place of its store"
    sheet.compare(name, [gigabytes(warm)], [allowed], digits=2, at_most=1)
    sheet.compare("GB of rows stored, against 8", [stored / 1e9], [8], digits=1, at_least=1)
    sheet.note(f"In memory, the run took {gigabytes(memory):.1f} GB.")


def measure_cold_store(setup: Setup, sheet: Sheet) -> None:
    _, cold = _compare("no page cache", setup, sheet, program="without_page_cache", target=None)
    sheet.note(
        f"The store asked for {cold['bytes_moved']['store_read'] / 1e9:.1f} GB, and "
        f"{cold['disk_bytes_read'] / 1e9:.1f} GB came from the disk."
    )


def _compare(
    title: str, setup: Setup, sheet: Sheet, program: str | None, target: float | None
) -> tuple[Summary, Summary]:
    steps = -(-_SAMPLES // (setup.ranks * setup.batch_size))
    data = made_up(setup.folder(), TERABYTE, _SAMPLES, uniform_ids)
    case = Case(data, setup.device, setup.ranks, setup.batch_size, steps, _MODEL)
    memory = _run(case)
    filed = _run(
        case, "--store-dir", setup.folder(), "--host-memory", _HOST_MEMORY, program=program
    )
    sheet.comparisons(f"The store in a file with {title}, against the store in memory")
    speeds = [speed(filed.summary)], [speed(memory.summary)]
    sheet.compare(f"Samples/s with {title}", *speeds, at_least=target)
    speeds = [filed.revisiting_speed], [memory.revisiting_speed]
    sheet.compare(f"Samples/s with {title}, second epoch", *speeds, at_least=target)
    identical = sheet.require("Identical predictions", memory.predictions == filed.predictions)
    sheet.row("Predictions", "", "", "", f"bit-identical: {identical}")
    return memory.summary, filed.summary


def _run(case: Case, *flags: object, program: str | None = None) -> _Run:
    summary = hpcrec(case, *_FLAGS.split(), "--log-every", case.steps, *flags, program=program)
    second_epoch = json.loads((case.out / "metrics.jsonl").read_text().splitlines()[-1])
    predictions = (case.out / "test_predictions.parquet").read_bytes()
    summary["disk_bytes_read"] = sum(int(p.read_text()) for p in case.out.glob("disk_bytes_*"))
    return _Run(summary, predictions, second_epoch["samples_per_second"])
