"""Sequential recommendation: quality on public data, time against RecTools, and long histories."""

import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.programs import __file__ as programs
from benchmarks.settings import Setup
from benchmarks.sheet import Sheet, spread
from benchmarks.sides import Summary, gigabytes, run, speed, train
from hpcrec.cli.main import main
from hpcrec.errors import JobError
from hpcrec.training.logs.progress import UNTIMED_STEPS

_METRICS = ("recall@10", "ndcg@10")
_TARGETS = {"Beauty": (0.1008, 0.0611), "Sports_and_Outdoors": (0.060, 0.034)}
_PUBLISHED_SASREC, _TOLERANCE = (0.0921, 0.0531), 0.003
_YOOCHOOSE_TARGET = 0.60
_KEEP_FREED_MEMORY = "MALLOC_MMAP_MAX_=0", f"MALLOC_TRIM_THRESHOLD_={1 << 36}"  # As hpcrec does.
_LONG_ITEMS, _LONG_EVENTS = 20_000, 8000  # In the catalogue, and in a step.


def measure_amazon(setup: Setup, sheet: Sheet) -> None:
    if not _has(setup, sheet, *(f"amazon/{name}.txt.gz" for name in _TARGETS)):
        return
    sheet.table(
        "The recipe `sequences` on the test items", "Data", "Metric", "Mean", "Seeds", "Target"
    )
    for name, targets in _TARGETS.items():
        runs = _seeds(setup, _amazon(setup, name), "sequences")
        for metric, target in zip(_METRICS, targets, strict=True):
            values = [one["test"][metric] for one in runs]
            holds = sheet.require(f"{name}, {metric}", fmean(values) > target)
            sheet.row(name, metric, *_shown(values), f"above {target}: {holds}")


def measure_sasrec(setup: Setup, sheet: Sheet) -> None:
    if not _has(setup, sheet, "amazon/Beauty.txt.gz"):
        return
    patience = "--early-stopping-patience", 50  # The paper's.
    runs = _seeds(setup, _amazon(setup, "Beauty"), "sasrec-published", *patience)
    sheet.table("`sasrec-published` on Beauty's test items", "Metric", "Mean", "Seeds", "Target")
    for metric, published in zip(_METRICS, _PUBLISHED_SASREC, strict=True):
        values = [one["test"][metric] for one in runs]
        holds = sheet.require(f"SASRec, {metric}", abs(fmean(values) - published) <= _TOLERANCE)
        sheet.row(metric, *_shown(values), f"within {_TOLERANCE} of {published}: {holds}")


def measure_yoochoose(setup: Setup, sheet: Sheet) -> None:
    if not _has(setup, sheet, "yoochoose_by_day"):
        return
    runs = _seeds(setup, Path(setup.real_data or "", "yoochoose_by_day"), "yoochoose-boosted")
    values = [fmean(day["recall@20"] for day in one["days"].values()) for one in runs]
    holds = sheet.require("Yoochoose, recall@20", fmean(values) >= _YOOCHOOSE_TARGET)
    sheet.table("`yoochoose-boosted` on days 179 to 181", "Metric", "Mean", "Seeds", "Target")
    sheet.row("recall@20", *_shown(values), f"at least {_YOOCHOOSE_TARGET}: {holds}")


def measure_rectools(setup: Setup, sheet: Sheet) -> None:
    """One turn each. RecTools' validations are not on its clock."""
    if setup.rectools_python is None:
        sheet.unchecked.append("the time against RecTools, for want of --rectools-python")
    if not (setup.rectools_python and _has(setup, sheet, lines := "amazon/Beauty.txt.gz")):
        return
    program, out = Path(programs).with_name("rectools_sasrec.py"), setup.folder()
    command = [setup.rectools_python, program, Path(setup.real_data or "", lines), out]
    theirs = run(["env", *_KEEP_FREED_MEMORY, *command, "--threads", setup.ranks], out, "threads")
    curve = theirs["val_by_epoch"]
    best = max(curve, key=lambda one: one["ndcg@10"])
    data, started = _amazon(setup, "Beauty"), time.perf_counter()
    ours = _train(
        setup, data, "sequences", "--early-stopping-patience", 10
    )  # Validates each epoch.
    whole = time.perf_counter() - started
    reached = (one["step"] for one in ours["val_by_step"] if one["ndcg@10"] >= best["ndcg@10"])
    seconds = next(reached, np.inf) / ours["train"]["steps"] * ours["train"]["seconds"]
    sheet.comparisons(f"Against RecTools' SASRec, whose best NDCG@10 was {best['ndcg@10']:.4f}")
    sheet.compare("Seconds of training to that", [seconds], [best["seconds"]], at_most=1 / 3)
    sheet.compare("Seconds of the whole run", [whole], [curve[-1]["seconds"]], at_most=1)
    figures = " / ".join(f"{theirs['test'][metric]:.4f}" for metric in _METRICS)
    sheet.note(f"RecTools' best epoch was {best['epoch']}, and has {figures} on the test items.")


def measure_long_histories(setup: Setup, sheet: Sheet) -> None:
    steps, random = UNTIMED_STEPS + max(2, setup.steps // 25), np.random.default_rng(0)
    title = f"The recipe `sequences` on full windows, {_LONG_EVENTS:,} events a step"
    sheet.table(title, "Events in a history", "Model", "Events/s", "Peak memory in GB")
    for length in (200, 1000):
        batch, lines = _LONG_EVENTS // length, setup.folder() / "histories.txt"
        items = random.integers(_LONG_ITEMS, size=(steps * batch, length + 2))
        np.savetxt(lines, np.column_stack([np.arange(len(items)), items]), "%d")
        data = _prepared(setup, lines)
        flags = ["--max-session-length", length, "--global-batch-size", batch, "--epochs", 1]
        for model in ("sasrec", "hstu"):
            more = ["--model", model, "--limit-val-batches", 1, "--limit-test-batches", 0]
            runs = [_train(setup, data, "sequences", *flags, *more) for _ in range(setup.rounds)]
            speeds = [length * speed(one) for one in runs]
            sheet.row(f"{length:,}", model, spread(speeds), spread([*map(gigabytes, runs)], 2))


def _has(setup: Setup, sheet: Sheet, *names: str) -> bool:
    missing = [
        name for name in names if not (setup.real_data and (setup.real_data / name).exists())
    ]
    sheet.unchecked += [f"what needs {name} in --real-data" for name in missing]
    return not missing


def _amazon(setup: Setup, name: str) -> Path:
    return _prepared(setup, Path(setup.real_data or "", f"amazon/{name}.txt.gz"))


def _prepared(setup: Setup, lines: Path) -> Path:
    with redirect_stdout(sys.stderr):
        if main(["prepare", "sequences", str(lines), "--out", str(data := setup.folder())]):
            raise JobError(f"{lines} could not be prepared.")
    return data


def _train(setup: Setup, data: Path, recipe: str, *more: object) -> Summary:
    flags = ["--dataset-dir", data, "--recipe", recipe, "--device", setup.device, *more]
    return train(flags, setup.folder(), setup.ranks, setup.device)


def _seeds(setup: Setup, data: Path, recipe: str, *more: object) -> list[Summary]:
    return [_train(setup, data, recipe, "--seed", seed, *more) for seed in range(setup.rounds)]


def _shown(values: list[float]) -> tuple[str, str]:
    return f"{fmean(values):.4f}", ", ".join(f"{value:.4f}" for value in values)
