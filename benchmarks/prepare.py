"""`prepare` against a bare read and against TorchRec, on two ranks, and in little memory."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

from benchmarks.settings import Setup
from benchmarks.sheet import Sheet
from benchmarks.sides import Summary, has
from hpcrec.data.raw.config import SynthConfig
from hpcrec.data.synth.clicks import synth
from hpcrec.errors import JobError

_ROWS = 10_000_000
_MEMORY_MIB = 400


def measure_prepare(setup: Setup, sheet: Sheet) -> None:
    log = setup.folder() / "log.tsv"
    synth("criteo", log, SynthConfig(rows=_ROWS))
    tenth, hundredth = head_of(log, _ROWS // 10), head_of(log, _ROWS // 100)
    _prepare(hundredth, 1)  # Compiles the kernels.
    os.sync()
    sides = {
        "bare": partial(_reference, "pyarrow", log),
        "one": partial(_prepare, log, 1),
        "two": partial(_prepare, log, 2),
        "pair": partial(_side_by_side, log),
        "tenth": partial(_prepare, tenth, 1),
    }
    if has("torchrec"):
        sides["torchrec"] = partial(_reference, "torchrec", hundredth)
    results = setup.in_turns(sides)

    def seconds(side: str, factor: int = 1) -> list[float]:
        return [factor * result["seconds"] for result in results.get(side, ())]

    def rows_per_second(side: str, factor: int = 1) -> list[float]:
        return [_ROWS / one for one in seconds(side, factor)]

    sheet.comparisons(f"Preparing {_ROWS:,} Criteo rows, start-up included")
    sheet.compare("Seconds, against a bare read", seconds("one"), seconds("bare"), 1, at_most=3)
    one = rows_per_second("one")
    sheet.compare("Rows/s, against TorchRec", one, rows_per_second("torchrec", 100), at_least=10)
    sheet.compare("Rows/s, two ranks against one", rows_per_second("two"), one, at_least=1.8)
    pair = [2 * speed for speed in rows_per_second("pair")]
    sheet.compare("Rows/s, two separate jobs at once against one", pair, one)
    name = "Seconds, against ten times those of a tenth"
    sheet.compare(name, seconds("one"), seconds("tenth", 10), 1, at_most=1.2)
    bounded = _prepare(log, 1, "--memory", f"{_MEMORY_MIB}M")
    name = f"Peak MiB, against --memory {_MEMORY_MIB}M"
    sheet.compare(name, [bounded["mib"]], [_MEMORY_MIB], at_most=1)
    sheet.compare(
        "Seconds in that memory, against the default", [bounded["seconds"]], seconds("one")[:1], 1
    )


def head_of(log: Path, rows: int) -> Path:
    head = log.with_stem(str(rows))
    with log.open("rb") as source, head.open("wb") as target:
        target.writelines(islice(source, rows))
    return head


def _prepare(log: Path, ranks: int, *flags: str, core: int = 0) -> Summary:
    out = log.parent / f"dataset_{core}"
    shutil.rmtree(out, ignore_errors=True)
    command = [sys.executable, "-m", "hpcrec", "prepare", "criteo", log, "--out", out, *flags]
    return run_measured([*(["mpirun", "-np", ranks] if ranks > 1 else on_one_core(core)), *command])


def _side_by_side(log: Path) -> Summary:
    """Jobs that share nothing but the machine show what its second core is worth."""
    with ThreadPoolExecutor(2) as pool:
        jobs = list(pool.map(lambda core: _prepare(log, 1, core=core), range(2)))
    return max(jobs, key=lambda job: job["seconds"])


def _reference(name: str, log: Path) -> Summary:
    program = [sys.executable, "-m", "benchmarks.programs.read_raw_log", name, log]
    return {"seconds": float(run_measured([*on_one_core(), *program])["output"].split()[-1])}


def on_one_core(number: int = 0) -> list[object]:
    cores = sorted(os.sched_getaffinity(0))
    return ["taskset", "--cpu-list", cores[number % len(cores)]]


def run_measured(command: list[object]) -> Summary:
    """GNU time is not everywhere, so a small parent reports its child's peak memory."""
    parent = (
        "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
    )
    started = time.perf_counter()
    result = subprocess.run(
        [sys.executable, "-c", parent, *map(str, command)], capture_output=True, text=True
    )
    seconds = time.perf_counter() - started
    if result.returncode:
        raise JobError(f"a benchmark failed:\n{result.stderr[-4000:]}")
    output, _, peak = result.stdout.strip().rpartition("\n")
    return {"seconds": seconds, "mib": int(peak) / 1024, "output": output}
