"""The rehearsal's tables: each stage beside its estimate, and the targets."""

import json
import re
import statistics
from itertools import count, pairwise, takewhile

import numpy as np
import pyarrow.parquet as pq
import torch
from torchmetrics.functional.classification import binary_auroc

from benchmarks.rehearsal.stages import Rehearsal, again
from benchmarks.rehearsal.timeline import Launch, launches_of, seconds_per_step
from benchmarks.rehearsal.watching import Record
from benchmarks.sheet import Sheet

Records = dict[str, Record]

_SHOWN = "synth", "prepare", "train", "evaluate", "export", "predict", "prepare_alone"


def print_tables(rehearsal: Rehearsal, records: Records, sheet: Sheet) -> None:
    """As far as the stages are done."""
    sheet.table("Stages", "Stage", "Seconds", "Launches", "Peak GB on a rank", "Peak GB on disk")
    for name, record in ((name, records[name]) for name in _SHOWN if name in records):
        sizes = (f"{n / 1e9:,.2f}" if n else "" for n in (record.rank_bytes, record.disk_bytes))
        sheet.row(name, f"{record.seconds:,.0f}", len(record.launches), *sizes)
    if "cp" not in records:
        return
    launches = launches_of(records["train"])
    _print_launches(launches, sheet)
    sheet.comparisons("Targets")
    _compare_tenths(rehearsal, launches, sheet)
    _compare_requeues(rehearsal, launches, records, sheet)
    # There the writer's CPU time can only come out of the steps, so those have no target.
    _compare_saves(launches, "with no core to spare", None, sheet)
    if "spare_core" in records:
        _compare_saves(launches_of(records["spare_core"]), "with a spare core", 0.2, sheet)
    _compare_estimates(records, sheet)
    _compare_preparing(rehearsal, records, sheet)
    _check_the_end(rehearsal, launches, sheet)


def _compare_preparing(rehearsal: Rehearsal, records: Records, sheet: Sheet) -> None:
    def speeds(first: str, nodes: int) -> list[float]:
        later = takewhile(records.__contains__, (again(number, nodes) for number in count(2)))
        return [rehearsal.rows / records[name].seconds for name in (first, *later)]

    two, one = speeds("prepare", 2), speeds("prepare_alone", 1)
    sheet.compare("`prepare`, rows/s on two ranks against one", two, one, at_least=1.8)


def _print_launches(launches: list[Launch], sheet: Sheet) -> None:
    columns = "After step", "Seconds", "To start", "To stop", "GB saved last", "Ended by"
    sheet.table("Launches of `train`", *columns)
    for launch in launches:
        lost = (
            "" if s is None else f"{s:.1f}" for s in (launch.start_seconds(), launch.stop_seconds())
        )
        size = f"{launch.saves[-1].size / 1e9:.2f}" if launch.saves else ""
        ending = "an early warning" if launch.was_warned_early else "the time limit"
        ending = ending if launch.was_stopped else "a lost node"
        ending = "the end" if launch is launches[-1] else ending
        sheet.row(launch.first_step, f"{launch.end - launch.start:.0f}", *lost, size, ending)


def _compare_tenths(rehearsal: Rehearsal, launches: list[Launch], sheet: Sheet) -> None:
    """The steps after a start count for its requeue."""

    def speed(low: float, high: float, with_saves: bool) -> list[float]:
        stretches = (one for launch in launches for one in launch.stretches(with_saves))
        own = [one for one in stretches if low <= one.first / rehearsal.steps < high]
        return [rehearsal.batch / seconds] if (seconds := seconds_per_step(own)) else []

    for name, with_saves, least in (("between saves", False, 0.9), ("with saves", True, None)):
        first, last = speed(0, 0.1, with_saves), speed(0.9, 1, with_saves)
        name = f"Samples/s in the last tenth against the first, {name}"
        _compare(sheet, name, last, first, 0, at_least=least)


def _compare_requeues(
    rehearsal: Rehearsal, launches: list[Launch], records: Records, sheet: Sheet
) -> None:
    rounds = np.array([json.loads(line) for _, line in records["cp"].lines])
    size, new, again = np.median(rounds, axis=0)
    start = launches_of(records["one_start"])[0].start_seconds()
    lost, sizes = [], []
    for before, after in pairwise(launches):
        stopping, starting = before.stop_seconds(), after.start_seconds()
        # A stop in the validation is left out, as the lines do not tell how far that had come.
        if stopping is not None and starting is not None and after.first_step < rehearsal.steps:
            lost.append(stopping + starting)
            sizes.append(before.saves[-1].size)
    for name, seconds, most in (("to a new file", new, 1), ("over a removed one", again, None)):
        allowed = [3 * seconds * own / size + start for own in sizes] if start else []
        name = f"Seconds lost to a warned requeue, against a start and 3 x `cp` and `sync` {name}"
        _compare(sheet, name, lost, allowed, 1, at_most=most)


def _compare_saves(launches: list[Launch], how: str, most: float | None, sheet: Sheet) -> None:
    saves = [(one, save) for one in launches for save in one.saves if save.pause is not None]
    pauses, writing = [save.pause or 0 for _, save in saves], [save.seconds for _, save in saves]
    name = f"Seconds that a periodic checkpoint stops training, against writing it, {how}"
    _compare(sheet, name, pauses, writing, 3, at_most=0.2)
    timed = [(launch.seconds_lost_to(save), save.seconds) for launch, save in saves]
    lost = [seconds for seconds, _ in timed if seconds is not None]
    writing = [seconds for own, seconds in timed if own is not None]
    _compare(
        sheet, f"The same with the slower steps beside it, {how}", lost, writing, 2, at_most=most
    )


def _compare_estimates(records: Records, sheet: Sheet) -> None:
    def estimate(stage: str, *titles: str) -> float:
        found = [re.search(rf"{t}:\D*([\d,.]+) (.)B", records[stage].text) for t in titles]
        return sum(float(m[1].replace(",", "")) / {"G": 1, "M": 1e3}[m[2]] for m in found if m)

    train, prepare = records["train"], records["prepare"]
    for name, planned, measured in (
        ("`plan`, GB on a rank", estimate("plan", "Host memory"), train.rank_bytes),
        ("`plan`, GB on disk", estimate("plan", "Disk for --out"), train.disk_bytes),
        (
            "`prepare --dry-run`, GB on disk",
            estimate("dry_run", "Output", "the end"),
            prepare.disk_bytes,
        ),
    ):
        name += ", against the measured"
        sheet.compare(name, [planned], [measured / 1e9], 2, at_least=0.75, at_most=1.25)


def _check_the_end(rehearsal: Rehearsal, launches: list[Launch], sheet: Sheet) -> None:
    folder = rehearsal.folder
    summary = json.loads((rehearsal.run / "summary.json").read_text())
    evaluated = json.loads((rehearsal.run / "evaluation.json").read_text())["test"]["auroc"]
    with (folder / "test.tsv").open("rb") as raw:
        labels = torch.tensor([line.startswith(b"1") for line in raw])
    scores = torch.tensor(pq.read_table(folder / "scores.parquet")["probability"].to_numpy())
    aurocs = summary["test"]["auroc"], evaluated, float(binary_auroc(scores, labels))
    warned = sum(launch.was_stopped for launch in launches)
    lost = len(launches) - 1 - warned
    facts = {
        f"{warned} warned requeues and {lost} lost node": warned >= 3 and lost == 1,
        f"{summary['train']['samples']:,} samples, each trained on once": (
            summary["train"]["samples"] == rehearsal.rows_in("train")
        ),
        "Test AUROC {:.6f} from `train`, {:.6f} from `evaluate`, {:.6f} from raw rows".format(
            *aurocs
        ): (max(aurocs) - min(aurocs) < 1e-4 and statistics.mean(aurocs) > 0.5),
    }
    sheet.table("Checks", "Found", "Check")
    for fact, holds in facts.items():
        sheet.row(fact, sheet.require(fact, holds))


def _compare(
    sheet: Sheet,
    name: str,
    ours: list[float],
    reference: list[float],
    digits: int,
    at_least: float | None = None,
    at_most: float | None = None,
) -> None:
    """A small log may have too few steps for a figure."""
    if ours and reference and min(reference) > 0:
        sheet.compare(name, ours, reference, digits, at_least, at_most)
    else:
        sheet.unchecked.append(name)
