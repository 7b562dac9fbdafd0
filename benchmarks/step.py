"""The headline figures: hpcrec with 1% of the rows cached against TorchRec with all of them."""

import dataclasses
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from statistics import median

import numpy as np

from benchmarks.settings import Setup
from benchmarks.sheet import Sheet
from benchmarks.sides import Case, Summary, gigabytes, has, hpcrec, speed, torchrec

_KEY_BYTES = 8


def measure_step(setup: Setup, sheet: Sheet) -> None:
    case, target = setup.case(), setup.on_cpus
    launch_only = partial(hpcrec, dataclasses.replace(case, steps=10), "--log-every", 1)
    launch_only()  # Compiles the kernels.
    runs = setup.in_turns(
        {
            **_baseline(case, lookup_only=False),
            "1%": partial(hpcrec, case),
            "launch": launch_only,
        }
    )
    every_row = hpcrec(dataclasses.replace(case, steps=20), program="every_row")

    def each(side: str, figure: Callable[[Summary], float]) -> list[float]:
        return [figure(summary) for summary in runs.get(side, [])]

    def against_torchrec(figure: Callable[[Summary], float]) -> tuple[list[float], list[float]]:
        return each("1%", figure), each("TorchRec", figure)

    sheet.comparisons("The whole step")
    sheet.compare("Samples/s, against TorchRec", *against_torchrec(speed), at_least=target(1.45))
    memory, touched = against_torchrec(gigabytes), case.workload.rows_touched(case.samples)
    name = f"Peak host GB with {touched:,} rows touched, against TorchRec"
    sheet.compare(name, *memory, digits=1, at_most=target(1 / 3))
    least = [min(memory[1])] if memory[1] else []
    name = "Peak host GB with every row touched, against TorchRec"
    sheet.compare(name, [gigabytes(every_row)], least, digits=1, at_most=target(1))
    if setup.device != "cpu":
        on_device = against_torchrec(lambda summary: summary["peak_device_memory_bytes"] / 1e9)
        sheet.compare("Peak device GB, against TorchRec", *on_device, digits=1, at_most=1 / 3)
    launch = (each(side, itemgetter("launch_seconds")) for side in ("launch", "TorchRec"))
    sheet.compare("Seconds from launch to the first step", *launch, digits=1, at_most=target(1 / 3))
    if setup.ranks > 1:
        _compare_traffic(case, runs["1%"][0], sheet)
    _describe({"1%": runs["1%"]}, sheet)


def measure_small_cache(setup: Setup, sheet: Sheet) -> None:
    case = setup.case()
    flags = "--first", "--cache-ratio", 0.001, "--second", "--no-cache"
    small, uncached = hpcrec(case, *flags, program="in_turns")["sides"]
    stretches = (np.array_split(side["step_seconds"], setup.rounds) for side in (small, uncached))
    speeds = ([case.ranks * case.batch_size / part.mean() for part in side] for side in stretches)
    sheet.comparisons("A small cache")
    name = "Samples/s with a 0.1% cache, against --no-cache"
    sheet.compare(name, *speeds, at_least=setup.on_cpus(0.95))
    _describe({"0.1%": [small], "uncached": [uncached]}, sheet)


def measure_lookup(setup: Setup, sheet: Sheet) -> None:
    case = setup.case()
    ours = partial(hpcrec, case, program="lookup_alone")
    runs = setup.in_turns({**_baseline(case, lookup_only=True), "1%": ours})
    sheet.comparisons("Lookup and update alone")
    speeds = ([speed(summary) for summary in runs.get(side, [])] for side in ("1%", "TorchRec"))
    sheet.compare(
        "Samples/s of lookup and update, against TorchRec", *speeds, at_least=setup.on_cpus(5)
    )
    _describe({"1%": runs["1%"]}, sheet)


def _baseline(case: Case, lookup_only: bool) -> dict[str, Callable[[], Summary]]:
    return {"TorchRec": partial(torchrec, case, lookup_only)} if has("torchrec") else {}


def _compare_traffic(case: Case, summary: Summary, sheet: Sheet) -> None:
    """Every lookup would send a key, a row and a gradient, unless its own rank owns it."""
    kinds = ("samples", "counts", "keys", "rows", "gradients")
    sent = sum(summary["bytes_moved"][kind] for kind in kinds) / summary["train"]["timed_steps"]
    remote = case.batch_size * len(case.workload.table_sizes) * (case.ranks - 1)
    plain = remote * (_KEY_BYTES + 2 * 4 * case.model.embedding_dim)
    name = "MB sent per step, against sending every lookup"
    sheet.compare(name, [sent / 1e6], [plain / 1e6], digits=1, at_most=1 / 3)


def _describe(runs: dict[str, list[Summary]], sheet: Sheet) -> None:
    phases = list(next(iter(runs.values()))[0]["phase_seconds"])
    sheet.table("Milliseconds per step", "Cache", *phases, "Hit rate", "Evicts, never borrows")
    for name, summaries in runs.items():
        first = summaries[0]
        seconds = (median(run["phase_seconds"][phase] for run in summaries) for phase in phases)
        times = [f"{1e3 * total / first['train']['timed_steps']:.1f}" for total in seconds]
        # The last steps' evictions happen ahead of them, so the two counts differ a little.
        steady = not first["cache"]["borrowed"] and all(
            rank["evictions"] > 0.9 * rank["misses"] for rank in first["load_by_rank"]
        )
        verdict = "" if name == "uncached" else sheet.require(f"A {name} cache evicts", steady)
        sheet.row(name, *times, f"{first['cache']['hit_rate']:.1%}", verdict)
