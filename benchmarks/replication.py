"""Which tables to replicate. Each spares the host its keys, and costs the device a larger sum."""

import statistics
from functools import partial

from benchmarks.feed import CASES, HERE, host_micros, per_step, speed
from benchmarks.settings import Setup
from benchmarks.sheet import Sheet, spread
from benchmarks.workload import TERABYTE

_LIMITS = (0, 4000, 40_000)
_NOISE = 0.05


def measure_replication(setup: Setup, sheet: Sheet) -> None:
    alone, four = CASES["two-cores"], CASES["four-ranks"]
    data = alone.data(setup.folder())
    flags = {limit: f"--replicate-below={limit}" for limit in _LIMITS}
    hosts = setup.in_turns({flag: partial(alone.run, data, HERE, flag) for flag in flags.values()})
    sheet.table(
        "Replicated tables (modelled)",
        *("--replicate-below", "Tables", "Their rows", "Routed keys a step", "CPU µs a sample"),
        *("Samples/s on two cores", "Device ms a step, four ranks", "Samples/s that allows"),
    )
    rates = {}
    for limit, flag in flags.items():
        sizes, runs = [size for size in TERABYTE if size < limit], hosts[flag]
        shared = four.run(data, HERE, flag)
        device = shared["samples"] / shared["busy_seconds"]
        rates[limit] = min(device, statistics.median(map(speed, runs)))
        sheet.row(
            *(f"{count:,.0f}" for count in (limit, len(sizes), sum(sizes))),
            f"{per_step('keys')(runs[0]):,.0f}",
            spread(list(map(host_micros, runs)), 2),
            spread(list(map(speed, runs))),
            f"{per_step('busy_seconds', 1e-3)(shared):.2f}",
            f"{device:,.0f}",
        )
    best = min(limit for limit, rate in rates.items() if rate >= (1 - _NOISE) * max(rates.values()))
    sheet.note(f"The least value within {_NOISE:.0%} of the best rate is {best:,}.")
