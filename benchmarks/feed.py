"""How well the host feeds a GPU: the real training loop against a timed stand-in for an H100.

One case alone: python -m benchmarks.feed CASE FOLDER [--checkout PATH] [FLAGS OF TRAIN].
FOLDER keeps the workload for the next time.
"""

import argparse
import json
import sys
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import workload
from benchmarks.settings import Setup
from benchmarks.shapes import TERABYTE_MODEL
from benchmarks.sheet import Sheet, spread
from benchmarks.sides import Summary, run
from hpcrec.cli.flags import as_text
from hpcrec.errors import InputError

BATCH = 4096
HERE = Path(__file__).parent.parent
_ROWS = 544 * BATCH
_SPLITTABLE = ("read", "store", "native")  # More CPUs give these more threads.
_LAYERS = "embedding_dim", "dense_arch_layer_sizes", "over_arch_layer_sizes"


def terabyte_flags(data: Path, sizes: Sequence[int], batch: int, steps: int) -> list[str]:
    """Training alone, with SGD, from a cache that starts full."""
    settings = {
        "dataset-dir": data,
        "num-embeddings-per-feature": tuple(sizes),
        "batch-size": batch,
        "limit-train-batches": steps,
        **{name.replace("_", "-"): getattr(TERABYTE_MODEL, name) for name in _LAYERS},
    }
    fixed = "--optimizer sgd --learning-rate 0.1 --warmup-ratio 1 --freq-sample-fraction 1"
    fixed += " --limit-val-batches 0 --limit-test-batches 0 --keep-checkpoints 0"
    return [f"--{name}={as_text(value)}" for name, value in settings.items()] + fixed.split()


def replication_flags(checkout: Path = HERE, share: float = 1) -> list[str]:
    """Replicates the same tables as the checkout's recipe, if they have that share of its rows."""
    recipe = tomllib.loads((checkout / "hpcrec/recipes/criteo-terabyte.toml").read_text())
    rows = recipe.get("replicate_below")
    return [f"--replicate-below={int(rows * share)}"] if rows else []


@dataclass(frozen=True)
class Feed:
    title: str
    cores: int = 2
    ranks: int = 1
    holds_all: bool = False
    threads: int | None = None  # As if the rank had so many CPUs, in a checkout that has threads.
    # The cache fills before the timed steps, and the reader is still at work after them.
    steps: tuple[int, int, int] = (256, 512, 544)

    @property
    def table_sizes(self) -> list[int]:
        """A rank that holds all its rows has the share of one in four."""
        return [-(-size // 4) if self.holds_all else size for size in workload.TERABYTE]

    def data(self, folder: Path) -> Path:
        data = folder / ("quarter" if self.holds_all else "whole")
        if not data.exists():
            with TemporaryDirectory(dir=folder) as draft:
                workload.made_up(Path(draft, "data"), self.table_sizes, _ROWS).folder.rename(data)
        return data

    def run(self, data: Path, checkout: Path = HERE, *flags: object) -> Summary:
        """The figures of the rank that moves the most bytes."""
        first, last, steps = self.steps
        launcher = ["mpirun", "-np", self.ranks, "--bind-to", "none"] if self.ranks > 1 else []
        program = "benchmarks.programs.fed_device", checkout.absolute(), self.cores, first, last
        given = terabyte_flags(data, self.table_sizes, BATCH, steps)
        given += replication_flags(checkout, 1 / 4 if self.holds_all else 1)
        fixed = "--device cuda --precision tf32"
        fixed += " --hold-all" if self.holds_all else " --cache-ratio 0.01"
        if self.threads and (checkout / "hpcrec/runtime/workers.py").exists():
            fixed += f" --host-threads {self.threads}"
        with TemporaryDirectory(dir=data.parent) as out:
            train = ["train", "--out", out, "--overwrite", *given, *fixed.split(), *flags]
            summary = run([*launcher, sys.executable, "-m", *program, *train], Path(out), "cuda")
            ranks = [json.loads(path.read_text()) for path in Path(out).glob("feed_*.json")]
        return max(ranks, key=lambda rank: rank["pcie_bytes"]) | {"summary": summary}


CASES = {
    "two-cores": Feed("One rank on two cores, 1% cache"),
    "all-threads": Feed("One rank on two cores with a thread for each stage, 1% cache", threads=4),
    "one-core": Feed("One rank on one core, 1% cache", cores=1),
    "all-held": Feed("One rank on two cores, with all of its share held", holds_all=True),
    "four-ranks": Feed("Four ranks, 1% cache", cores=0, ranks=4, steps=(64, 96, 104)),
}


def speed(result: Summary) -> float:
    return result["samples"] / result["seconds"]


def micros(result: Summary, seconds: float) -> float:
    return 1e6 * seconds / result["samples"]


def host_micros(result: Summary) -> float:
    return micros(result, result["cpu_seconds"])


def serial_micros(result: Summary) -> float:
    """Of the busiest thread that cannot be split further."""
    threads = result["thread_seconds"].items()
    return micros(result, max(cpu for name, cpu in threads if not name.startswith(_SPLITTABLE)))


def per_step(name: str, unit: float = 1) -> Callable[[Summary], float]:
    return lambda result: result[name] / result["steps"] / unit


def thread_micros(name: str, result: Summary) -> float:
    return micros(result, result["thread_seconds"].get(name, 0))


def show(case: Feed, sides: dict[str, list[Summary]], sheet: Sheet) -> None:
    rows: list[tuple[str, Callable[[Summary], float], int]] = []
    if case.ranks == 1:  # More ranks than cores give no times worth showing.
        results = [result for runs in sides.values() for result in runs]
        names = {n for r in results for n in r["thread_seconds"] if thread_micros(n, r) >= 0.005}
        rows += [
            ("Samples/s", speed, 0),
            ("The device idles, %", lambda r: 100 * (1 - r["busy_seconds"] / r["seconds"]), 0),
            ("CPU µs a sample, all threads", host_micros, 2),
            *((f"... in {name}", partial(thread_micros, name), 2) for name in sorted(names)),
            ("The stand-in's own CPU µs, apart", lambda r: micros(r, r["stand_in_seconds"]), 2),
        ]
    rows += [
        ("Device ms a step", per_step("busy_seconds", 1e-3), 2),
        ("Kernel launches a step", per_step("launches"), 1),
        ("Copies over PCIe a step", per_step("copies"), 1),
        ("PCIe MB a step", per_step("pcie_bytes", 1e6), 2),
        ("Waits for the step in hand", per_step("waits"), 2),
        *((f"{n.title()} a step", per_step(n), 0) for n in ("keys", "misses", "evictions")),
    ]
    sheet.table(f"{case.title} (modelled)", "Measure", *sides)
    for title, figure, digits in rows:
        sheet.row(title, *(spread(list(map(figure, runs)), digits) for runs in sides.values()))


def measure_feed(setup: Setup, sheet: Sheet) -> None:
    checkouts = {"hpcrec": HERE} | ({"Baseline": setup.baseline} if setup.baseline else {})
    for checkout in checkouts.values():
        if not (checkout / "hpcrec/__init__.py").exists():
            raise InputError(f"{checkout} holds no hpcrec/. Give the top folder of a checkout.")
    folder, runs = setup.folder(), {}
    for name, case in CASES.items():
        sides = {side: partial(case.run, case.data(folder), at) for side, at in checkouts.items()}
        once = case.ranks > 1  # Counts do not vary.
        runs[name] = {side: [go()] for side, go in sides.items()} if once else setup.in_turns(sides)
        show(case, runs[name], sheet)
        if not case.holds_all:
            evicts = all(result["evictions"] for side in runs[name].values() for result in side)
            sheet.require(f"the cache evicts in {name}", evicts)
    _compare(runs, sheet)


def _compare(runs: dict[str, dict[str, list[Summary]]], sheet: Sheet) -> None:
    def compare(
        title: str, case: str, figure: Callable[[Summary], float], digits: int, **target: float
    ) -> None:
        ours, base = (list(map(figure, runs[case].get(s, []))) for s in ("hpcrec", "Baseline"))
        sheet.compare(title, ours, base, digits, **target)

    sheet.comparisons("Against the baseline (modelled)")
    compare("Samples/s on two cores", "two-cores", speed, 0, at_least=2)
    compare("Samples/s on one core", "one-core", speed, 0, at_least=1)
    compare("CPU µs, busiest serial thread", "all-threads", serial_micros, 2, at_most=1 / 5)
    compare("CPU µs, all threads, share held", "all-held", host_micros, 2, at_most=1 / 2)
    compare("PCIe MB, four ranks", "four-ranks", per_step("pcie_bytes", 1e6), 1, at_most=1 / 8)
    compare("Launches, one rank", "two-cores", per_step("launches"), 1, at_most=1 / 2)
    compare("Launches, four ranks", "four-ranks", per_step("launches"), 1, at_most=1 / 2)
    waits = max(per_step("waits")(result) for case in runs.values() for result in case["hpcrec"])
    verdict = sheet.require("no waits for the step in hand", not waits)
    sheet.row("Waits for the step in hand, any case", f"{waits:.2f}", "", "", f"none: {verdict}")


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--checkout", type=Path, default=HERE)
    given, flags = parser.parse_known_args(arguments)
    given.folder.mkdir(parents=True, exist_ok=True)
    case, sheet = CASES[given.case], Sheet()
    result = case.run(case.data(given.folder), given.checkout, *flags)
    show(case, {str(given.checkout): [result]}, sheet)
    launches = sorted(result["launches_by_operation"].items(), key=lambda pair: -pair[1])
    sheet.note(", ".join(f"{name} {count / result['steps']:.3g}" for name, count in launches))


if __name__ == "__main__":
    main(sys.argv[1:])
