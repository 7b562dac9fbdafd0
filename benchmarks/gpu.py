"""All that a real GPU can tell, within minutes: checks, tests, speeds and a profile.

Each part is a process with a time limit, so one that fails or hangs does not stop the others.
Exits with 1 if any failed or a target was missed.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import torch

from benchmarks import workload
from benchmarks.feed import replication_flags, terabyte_flags
from benchmarks.shapes import TERABYTE_MODEL
from benchmarks.sheet import Sheet
from benchmarks.sides import WRAPPER, Summary, speed
from hpcrec.cli.flags import Parser, add_flags, build, with_dashes
from hpcrec.options import Options, option
from hpcrec.training.logs.progress import UNTIMED_STEPS

_DOCTOR_SECONDS, _TEST_SECONDS, _RUN_SECONDS, _ENDING_SECONDS = 45, 170, 50, 3
_SHOWN_LINES, _SHOWN_KERNELS = 25, 15
_TARGET_SPEED, _TARGET_SHARE = 1.8e6, 0.9
_MEMORY_FOR_TABLES = 0.55
_HPCREC = sys.executable, "-m", "hpcrec"
_PLAIN = sys.executable, "-m", "benchmarks.programs.plain_pytorch"
_TUNED = "--precision bf16 --cache-ratio auto"
# Each differs from the tuned run in one way.
_SWITCHES = (
    "--cuda-graphs",
    "--kernels torch",
    "--replicate-below 0",
    "--host-threads 1",
    "--precision tf32",
    "--nondeterministic",
    "--no-overlap",
)


@dataclass(frozen=True)
class Settings(Options):
    """Settings"""

    out: Path = option(Path("gpu_results"), "for each part's log, summary and trace")
    seconds: int = option(460, "after which no part goes on", at_least=1)
    batch_size: int = option(16384, "samples per step on each rank", at_least=1)
    steps: int = option(200, f"of which {UNTIMED_STEPS} are not timed", at_least=UNTIMED_STEPS + 2)
    device: Literal["cuda", "cpu"] = option("cuda", "cpu is a rehearsal, with tiny tables")
    only: str = option("", "run only the parts whose names contain this")


class Trial:
    def __init__(self, settings: Settings, scratch: Path) -> None:
        self.sheet = Sheet()
        self._settings, self._scratch = settings, scratch
        self._deadline = time.monotonic() + settings.seconds
        self._failures: dict[str, str] = {}
        self._on_gpu = settings.device == "cuda"

    def run(self) -> None:
        whole = 1 if self._on_gpu else 1e-4
        fitting = min(1, _share_that_fits()) if self._on_gpu else whole
        with ThreadPoolExecutor() as pool:  # Beside the parts that are not timed.
            data = [pool.submit(self._make_data, *each) for each in enumerate((whole, fitting))]
            self._show("doctor", [*_HPCREC, "doctor"], _DOCTOR_SECONDS)
            pytest = [sys.executable, "-m", "pytest", "tests/gpu", "-v", "--tb=short"]
            self._show("tests", pytest, _TEST_SECONDS)
        self._speeds(*data, fitting)
        for name, ending in self._failures.items():
            self.sheet.note(f"### {name} failed\n\n```\n{ending}\n```")

    def _make_data(self, number: int, share: float) -> workload.Workload:
        sizes = [max(min(size, 100), int(size * share)) for size in workload.TERABYTE]
        rows = self._settings.steps * self._settings.batch_size
        return workload.made_up(self._scratch / f"data_{number}", sizes, rows)

    def _speeds(self, whole: Future, fitting: Future, share: float) -> None:
        sheet = self.sheet
        sheet.table(
            f"The Terabyte model at a batch of {self._settings.batch_size:,}, "
            f"with {100 * share:.3g}% of "
            f"its rows, and `{_TUNED}` unless a row says otherwise",
            *("Run", "Samples/s", "Loss", "Kernels", "Rows travel by", "Seconds"),
        )
        target = self._train("all rows", whole, _TUNED)
        self._train("tuned", fitting, _TUNED)
        held = self._train("--no-cache", fitting, "--precision bf16 --no-cache")
        cached = self._train("--cache-ratio 0.01", fitting, "--precision bf16 --cache-ratio 0.01")
        self._train("plain PyTorch", fitting, "--precision bf16", _PLAIN)
        traces = self._settings.out.absolute() / "profile"
        profiled = self._train("profile", fitting, _TUNED, more=["--profile-dir", traces])
        for switch in _SWITCHES:
            if self._on_gpu or switch != "--cuda-graphs":
                self._train(switch, fitting, f"{_TUNED} {switch}")
        if shutil.which("mpirun") and (torch.cuda.device_count() > 1 or not self._on_gpu):
            ranks = "mpirun", "-np", 2, "--bind-to", "none", WRAPPER, *_HPCREC, "train"
            self._train("two ranks", fitting, _TUNED, ranks)
            self._train("two ranks over mpi", fitting, f"{_TUNED} --row-transport mpi", ranks)
        if self._on_gpu:
            sheet.comparisons("Targets, which are for an H100")
            if target:
                sheet.compare("Samples/s, all rows", [speed(target)], [_TARGET_SPEED], at_least=1)
            if cached and held:
                speeds = [speed(cached)], [speed(held)]
                sheet.compare("A 1% cache against --no-cache", *speeds, at_least=_TARGET_SHARE)
        if profiled:
            self._show_profile(traces / "rank_0.pt.trace.json")

    def _train(
        self,
        name: str,
        data: Future,
        flags: str,
        program: Sequence[object] = (*_HPCREC, "train"),
        more: Sequence[object] = (),
    ) -> Summary | None:
        if error := data.exception():
            self.sheet.require(f"{name} (no data)", False)
            self._failures["Making the data"] = repr(error)
            return None
        settings, made, started = self._settings, data.result(), time.monotonic()
        out = self._scratch / _file_name(name)
        shape = terabyte_flags(made.folder, made.table_sizes, settings.batch_size, settings.steps)
        given = [*shape, *replication_flags(), "--device", settings.device, *flags.split(), *more]
        outcome = self._part(name, [*program, "--out", out, *given], _RUN_SECONDS)
        if outcome != "passed":
            if outcome:
                self.sheet.row(f"`{name}`", outcome, "", "", "", "")
            return None
        shutil.copy(out / "summary.json", settings.out / f"{out.name}.json")
        summary = json.loads((out / "summary.json").read_text())
        self.sheet.row(
            f"`{name}`",
            f"{speed(summary):,.0f}",
            f"{summary['train']['loss']:.4f}",
            *(summary.get(choice, "") for choice in ("kernels", "row_transport")),
            f"{time.monotonic() - started:.0f}",
        )
        return summary

    def _show(self, name: str, command: Sequence[object], seconds: float) -> None:
        if outcome := self._part(name, command, seconds):
            self._failures.pop(name, None)
            self.sheet.note(f"### {name}: {outcome}\n\n```\n{self._ending(name)}\n```")

    def _part(self, name: str, command: Sequence[object], seconds: float) -> str | None:
        """How it ended, or None if it was not asked for."""
        if self._settings.only not in name:
            return None
        seconds = min(seconds, self._deadline - time.monotonic())
        outcome = run_within(seconds, command, self._log(name))
        self.sheet.require(f"{name} ({outcome})", outcome == "passed")
        if outcome != "passed":
            self._failures[name] = self._ending(name)
        return outcome

    def _log(self, name: str) -> Path:
        return self._settings.out / f"{_file_name(name)}.log"

    def _ending(self, name: str) -> str:
        return "\n".join(self._log(name).read_text(errors="replace").splitlines()[-_SHOWN_LINES:])

    def _show_profile(self, trace: Path) -> None:
        kinds = ("kernel", "gpu_memcpy", "gpu_memset") if self._on_gpu else ("cpu_op",)
        events = [e for e in json.loads(trace.read_text())["traceEvents"] if e.get("cat") in kinds]
        if not events:
            self.sheet.note("The profiler saw no work on the device.")
            return
        span = max(e["ts"] + e["dur"] for e in events) - min(e["ts"] for e in events)
        micros, calls = Counter(), Counter(event["name"] for event in events)
        for event in events:
            micros[event["name"]] += event["dur"]
        title = f"The {span / 1e3:.0f} ms in {trace}"
        self.sheet.table(title, "Work", "Calls", "Share of the time")
        self.sheet.row("All", len(events), f"{micros.total() / span:.1%}")
        for name, total in micros.most_common(_SHOWN_KERNELS):
            self.sheet.row(f"`{name[:80]}`", calls[name], f"{total / span:.1%}")


def run_within(seconds: float, command: Sequence[object], log: Path) -> str:
    """Returns how it ended. Leaves none of its processes behind."""
    with log.open("w") as output:
        if seconds <= 0:
            return "no time left"
        process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            start_new_session=True,
        )
    try:
        return f"exit status {status}" if (status := process.wait(seconds)) else "passed"
    except subprocess.TimeoutExpired:
        return f"not done in {seconds:.0f} s"
    finally:
        for number in (signal.SIGTERM, signal.SIGKILL):  # mpirun ends its ranks on the first.
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(_ENDING_SECONDS)


def _share_that_fits() -> float:
    table_bytes = 4 * TERABYTE_MODEL.embedding_dim * sum(workload.TERABYTE)
    return _MEMORY_FOR_TABLES * torch.cuda.get_device_properties(0).total_memory / table_bytes


def _file_name(name: str) -> str:
    return "_".join(name.replace("-", " ").split())


def main() -> int:
    parser = Parser(prog="python -m benchmarks.gpu", description=__doc__)
    add_flags(parser, Settings)
    settings = build(Settings, vars(parser.parse_args(with_dashes(sys.argv[1:]))))
    if settings.device == "cuda" and not torch.cuda.is_available():
        sys.exit("torch finds no GPU. To rehearse without one, give --device cpu.")
    settings.out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch:
        trial = Trial(settings, Path(scratch))
        trial.run()
    missed = trial.sheet.missed
    trial.sheet.note(f"Failed or missed: {'; '.join(missed)}." if missed else "All parts passed.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
