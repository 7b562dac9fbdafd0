"""Prints the results as Markdown, and exits with 1 if a target was missed."""

import dataclasses
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import sequences
from benchmarks.checksums import measure_checksums
from benchmarks.feed import measure_feed
from benchmarks.growth import measure_growth, measure_larger_tables
from benchmarks.host import measure_host
from benchmarks.latency import measure_latency
from benchmarks.library import measure_library
from benchmarks.memory import measure_memory
from benchmarks.misses import measure_misses
from benchmarks.predict import measure_predict
from benchmarks.prepare import measure_prepare
from benchmarks.replication import measure_replication
from benchmarks.sessions import measure_catalogue, measure_sessions
from benchmarks.settings import Setup
from benchmarks.shapes import measure_batches, measure_terabyte, measure_whole_terabyte
from benchmarks.sharding import measure_sharding
from benchmarks.sheet import Sheet
from benchmarks.sides import has
from benchmarks.smaller_tables import measure_smaller_tables
from benchmarks.step import measure_lookup, measure_small_cache, measure_step
from benchmarks.store import measure_cold_store, measure_store
from hpcrec.cli.flags import Parser, add_flags, build, with_dashes
from hpcrec.errors import JobError, describe

_PARTS = {
    "step": measure_step,
    "lookup": measure_lookup,
    "small-cache": measure_small_cache,
    "store": measure_store,
    "cold-store": measure_cold_store,
    "misses": measure_misses,
    "larger-tables": measure_larger_tables,
    "growth": measure_growth,
    "terabyte": measure_terabyte,
    "whole-terabyte": measure_whole_terabyte,
    "batches": measure_batches,
    "memory": measure_memory,
    "host": measure_host,
    "feed": measure_feed,
    "replication": measure_replication,
    "library": measure_library,
    "prepare": measure_prepare,
    "checksums": measure_checksums,
    "predict": measure_predict,
    "latency": measure_latency,
    "sharding": measure_sharding,
    "smaller-tables": measure_smaller_tables,
    "sessions": measure_sessions,
    "catalogue": measure_catalogue,
    "long-histories": sequences.measure_long_histories,
    "amazon": sequences.measure_amazon,
    "sasrec": sequences.measure_sasrec,
    "yoochoose": sequences.measure_yoochoose,
    "rectools": sequences.measure_rectools,
}
# The default: the README's figures and the feed, sized for 10 minutes on two cores.
_HEADLINE = {
    "step": {"rounds": 2, "steps": 100},
    "lookup": {"rounds": 2},
    "prepare": {"rounds": 1},
    "feed": {"rounds": 1},
    "small-cache": {"steps": 100},
    "whole-terabyte": {"steps": 150},
}


def main() -> int:
    parser = Parser(prog="python -m benchmarks", description=__doc__)
    choices = f"all, or some of {', '.join(_PARTS)}"
    default = f"{', '.join(_HEADLINE)}, with fewer rounds and steps"
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{choices} (default: {default})")
    add_flags(parser, Setup)
    values = vars(parser.parse_args(with_dashes(sys.argv[1:])))
    if unknown := set(values["parts"]) - {"all", *_PARTS}:
        parser.error(f"there is no part {unknown.pop()}")
    named = _PARTS if "all" in values["parts"] else values["parts"]
    sizes = {part: {} for part in named} or _HEADLINE
    setups, sheet = {part: build(Setup, size, values) for part, size in sizes.items()}, Sheet()
    for package, effect in (
        ("torchrec", "nothing is compared with it"),
        ("horovod", "MPI or NCCL sums"),
    ):
        if not has(package):
            sheet.note(f"{package} is not installed, so {effect}.")
    for part, setup in setups.items():
        started = time.monotonic()
        with tempfile.TemporaryDirectory(dir=setup.scratch) as scratch:
            try:
                _PARTS[part](dataclasses.replace(setup, scratch=Path(scratch)), sheet)
            except JobError as error:  # The other parts may still work.
                print(describe(error)[0], file=sys.stderr, flush=True)
                sheet.require(f"{part} runs to its end", False)
        sheet.note(f"The part {part} took {time.monotonic() - started:.0f} s.")
    if sheet.unchecked:
        sheet.note(f"Not checked: {'; '.join(sheet.unchecked)}.")
    sheet.note(f"Missed: {'; '.join(sheet.missed)}." if sheet.missed else "No target was missed.")
    return bool(sheet.missed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (JobError, OSError) as error:
        message, status = describe(error)
        print(message, file=sys.stderr)
        sys.exit(status)
