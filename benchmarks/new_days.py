"""Day-by-day training against a model that was frozen before the first new day.

Prints Markdown, and exits with 1 unless the daily model is better on average. It times nothing.
"""

import contextlib
import io
import json
import shlex
import statistics
import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from benchmarks import daily_logs
from benchmarks.sheet import Sheet
from hpcrec.cli.main import main as hpcrec_main

SMALL_MODEL = (
    "--embedding-dim", "16", "--dense-arch-layer-sizes", "32,16",
    "--over-arch-layer-sizes", "64,32,1",
)  # fmt: skip
_SPLIT = ("--split", "0.7,0.15,0.15")


def hpcrec(*words: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        if status := hpcrec_main(list(map(str, words))):
            sys.exit(status)


def prepare_days(layout: list[str], logs: list[Path], every: list[str], folder: Path) -> list[Any]:
    """The flags that name each day's data. The first day is the frozen model's."""
    datasets = [folder / f"data_{day}" for day in range(len(logs))]
    hpcrec("prepare", layout[0], logs[0], *layout[1:], *every, "--out", datasets[0])
    for log, old, new in zip(logs[1:], datasets, datasets[1:], strict=False):
        hpcrec("prepare", log, "--extend", old, *every, "--out", new)
    return [["--dataset-dir", dataset] for dataset in datasets]


def open_days(given: Namespace, folder: Path) -> tuple[list[Any], list[str], str]:
    """Also gives the first run's flags, and the metric."""
    if given.log == "drifting":
        logs = daily_logs.drifting(folder, 10, 20_000, 200_000, given.seed)
        layout = ["table", *daily_logs.DRIFTING_COLUMNS]
        return prepare_days(layout, logs, [*_SPLIT], folder), [*SMALL_MODEL], "auroc"
    if given.log == "avazu":
        logs = daily_logs.avazu(given.path, folder, 3)
        days = prepare_days(["avazu"], logs, [*_SPLIT], folder)
        return days, [*SMALL_MODEL, "--global-batch-size", "32"], "auroc"
    if given.log == "yoochoose":
        logs = daily_logs.yoochoose(given.path, folder, 3)
        # A log that was cut shortly after midnight ends with a few clicks of another day.
        whole = [log for log in logs if log.stat().st_size > logs[0].stat().st_size / 100]
        days = prepare_days(["yoochoose"], whole, [*_SPLIT], folder)
        return days, ["--train-last-day"], "ndcg@10"
    numbers = sorted(int(day.name) for day in given.path.iterdir() if day.name.isdigit())
    return [["--dataset-dir", given.path, "--days", day] for day in numbers[:-1]], [], "ndcg@10"


def go_on(days: list[Any], first: Path, flags: list[str], folder: Path) -> list[dict[str, Any]]:
    """For each new day, the figures of the frozen model, of yesterday's and of today's."""
    results, yesterday = [], first
    for number, data in enumerate(days[1:], 1):
        run, frozen = folder / f"run_{number}", folder / f"frozen_{number}.json"
        hpcrec("train", "--init-from", yesterday, *data, *flags, "--out", run)
        hpcrec("evaluate", first, *data, "--out", frozen)
        summary, yesterday = json.loads((run / "summary.json").read_text()), run
        own = json.loads(frozen.read_text()), summary["init_from"], summary
        results.append(dict(zip(("frozen", "yesterday", "today"), own, strict=True)))
    return results


def report(results: list[dict[str, Any]], split: str, metric: str, sheet: Sheet) -> None:
    sheet.table(f"{metric}, {split} rows", "New day", "Frozen", "Yesterday's", "Today's")
    rows = [[one[split][metric] for one in day.values()] for day in results]
    means = list(map(statistics.mean, zip(*rows, strict=True)))
    for name, row in [*enumerate(rows, 1), ("Mean", means)]:
        sheet.row(name, *(f"{figure:.4f}" for figure in row))
    loss = "log_loss" if metric == "auroc" else "loss"
    losses = ([day[name][split][loss] for day in results] for name in results[0])
    sheet.row(f"Mean {loss}", *(f"{statistics.mean(own):.4f}" for own in losses))
    wins = [sum(row[2] > row[other] for row in rows) for other in (0, 1)]
    verdict = sheet.require(f"{split} {metric}", means[2] > means[0])
    sheet.note(
        f"Today's model beats the frozen one on {wins[0]} of {len(rows)} days, and yesterday's on "
        f"{wins[1]}. Better than the frozen one on average: {verdict}."
    )


def main() -> int:
    parser = ArgumentParser(prog="python -m benchmarks.new_days", description=__doc__)
    parser.add_argument("log", choices=("drifting", "avazu", "yoochoose", "day-folders"))
    parser.add_argument("path", nargs="?", type=Path, help="the raw log, or the days' folder")
    parser.add_argument("--seed", type=int, default=0, help="of the made-up log and of training")
    parser.add_argument("--first", default="", metavar="FLAGS", help="for the frozen model's run")
    parser.add_argument("--daily", default="", metavar="FLAGS", help="for each new day's run")
    parser.add_argument("--split", choices=("val", "test"), default="test", help="rows to report")
    given = parser.parse_args()
    if (given.path is None) != (given.log == "drifting"):
        parser.error("every log but the made-up one needs its path")
    with tempfile.TemporaryDirectory() as scratch:
        days, flags, metric = open_days(given, folder := Path(scratch))
        flags += ["--seed", str(given.seed), *shlex.split(given.first)]
        hpcrec("train", *days[0], *flags, "--out", first := folder / "run_0")
        results = go_on(days, first, shlex.split(given.daily), folder)
    has_rows = results[0]["today"][given.split]["samples"]
    report(results, given.split if has_rows else "val", metric, sheet := Sheet())
    return bool(sheet.missed)


if __name__ == "__main__":
    sys.exit(main())
