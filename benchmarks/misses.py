"""The default eviction policy's misses against the plain policies and the optimum."""

from benchmarks import policies
from benchmarks.settings import Setup
from benchmarks.sheet import Sheet

_PLAIN = ("LRU", "LFU", "Static")


def measure_misses(setup: Setup, sheet: Sheet) -> None:
    sheet.table("Misses per step", "Ids", "Slots", "hpcrec", *_PLAIN, "Belady", "Ratio", "Target")
    for result in policies.measure():
        misses = result["misses"]
        ratio = misses["hpcrec"] / min(misses[name] for name in _PLAIN)
        target, holds = (
            ("at most 1.02", ratio <= 1.02) if result["stationary"] else ("below 1", ratio < 1)
        )
        sheet.row(
            result["case"],
            f"{result['slots']:,}",
            *(f"{misses[name]:,.0f}" for name in ("hpcrec", *_PLAIN, "Belady")),
            f"{ratio:.3f}",
            f"{target}: {sheet.require('Misses, ' + result['case'], holds)}",
        )
