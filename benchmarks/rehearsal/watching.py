"""Runs a command or a Slurm job, and notes when it prints each line and what it takes."""

import os
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hpcrec.errors import JobError

_SECONDS_BETWEEN_READS, _READS_PER_LOOK, _LOOKS_PER_WALK, _LOOKS_PER_QUERY = 0.025, 8, 5, 10
_START_TIME_FIELD = 19  # In /proc/PID/stat, after the name.
_REVOKED_SECONDS = 2  # A start within the second of the requeue finds its credential revoked.


def now() -> float:
    """On the clock that also gives the starts of processes."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


@dataclass
class Record:
    """What a stage printed and took. Times are those of `now`."""

    lines: list[tuple[float, str]] = field(default_factory=list)
    launches: list[list[float]] = field(default_factory=list)  # The start and end of each.
    rank_bytes: int = 0  # The highest peak of any rank's resident memory.
    disk_bytes: int = 0  # The most by which the folder has grown, with the ranks' unnamed files.

    @property
    def seconds(self) -> float:
        """Without the waits in the queue."""
        return sum(end - start for start, end in self.launches)

    @property
    def text(self) -> str:
        return "\n".join(line for _, line in self.lines)


class _Watch:
    def __init__(self, log: Path) -> None:
        self.record = Record()
        log.write_text("")
        self._log, self._read, self._looks, self._used = log, 0, 0, _bytes_in(log.parent)
        self._script = 0  # The batch script's process id.

    def follow(self, on_line: Callable[[str], None] = lambda _: None) -> None:
        """For a fifth of a second."""
        for _ in range(_READS_PER_LOOK):
            time.sleep(_SECONDS_BETWEEN_READS)
            if self._log.stat().st_size > self._read:
                *lines, _rest = self._log.read_bytes()[self._read :].split(b"\n")
                for line in lines:
                    self._read += len(line) + 1
                    self.record.lines.append((now(), line.decode(errors="replace")))
                    on_line(self.record.lines[-1][1])
        ranks, self._looks = self._look_at_processes(), self._looks + 1
        if ranks and self._looks % _LOOKS_PER_WALK == 0:
            self.look_at_disk(ranks)

    def look_at_disk(self, ranks: Sequence[Path] = ()) -> None:
        grown = _bytes_in(self._log.parent) + sum(map(_unnamed_bytes, ranks)) - self._used
        self.record.disk_bytes = max(self.record.disk_bytes, grown)

    def _look_at_processes(self) -> list[Path]:
        """Returns the ranks. The login node of the test cluster sees the processes of all nodes."""
        scripts, ranks = {}, []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError, IndexError):  # It has just ended.
                words = (process / "cmdline").read_text(errors="replace").split("\0")
                names = [word.rpartition("/")[2] for word in words[:3]]
                if "slurm_script" in names:
                    stat = (process / "stat").read_text().rpartition(")")[2].split()
                    scripts[int(process.name)] = int(stat[_START_TIME_FIELD])
                elif names[0].startswith("python") and "hpcrec" in names:
                    peak = (process / "status").read_text().split("VmHWM:")[1].split()[0]
                    self.record.rank_bytes = max(self.record.rank_bytes, 1024 * int(peak))
                    ranks.append(process)
        if scripts and self._script not in scripts:
            self._script = min(scripts, key=lambda pid: (scripts[pid], pid))  # Not a subshell.
            self.record.launches.append([scripts[self._script] / os.sysconf("SC_CLK_TCK"), 0])
        if scripts:
            self.record.launches[-1][1] = now()
        return ranks

    def failure(self, how: str) -> JobError:
        last = "\n".join(line for _, line in self.record.lines[-30:])
        return JobError(f"a stage {how}. Its log is {self._log}, and ends with:\n{last}")


def _bytes_in(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                size += 512 * os.lstat(f"{parent}/{name}").st_blocks
    return size


def _unnamed_bytes(process: Path) -> int:
    size = 0
    with suppress(OSError):
        for status in map(Path.stat, (process / "fd").iterdir()):
            size += 0 if status.st_nlink else 512 * status.st_blocks
    return size


def call(*command: object) -> str:
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=600)
    if result.returncode:
        raise JobError(f"{command[0]} failed:\n{result.stderr}")
    return result.stdout


def run_here(command: Sequence[object], log: Path, **variables: object) -> Record:
    watch, started = _Watch(log), now()
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    with log.open("ab") as output:
        words = [*map(str, command)]
        process = subprocess.Popen(words, stdout=output, stderr=output, env=environment)
    while process.poll() is None:
        watch.follow()
    watch.record.launches = [[started, now()]]
    watch.follow()
    if process.returncode:
        raise watch.failure(f"ended with status {process.returncode}")
    return watch.record


def run_job(
    arguments: Sequence[object],
    log: Path,
    on_line: Callable[[str, str], None] = lambda job, line: None,
    **variables: object,
) -> Record:
    """Takes the arguments of sbatch."""
    watch = _Watch(log)
    settings = (f"{name}={value}" for name, value in variables.items())
    job = call("env", *settings, "sbatch", "--parsable", f"--output={log}", *arguments).strip()
    while True:
        for _ in range(_LOOKS_PER_QUERY):
            watch.follow(lambda line: on_line(job, line))
        state = call("squeue", "--noheader", "--states=all", "--jobs", job, "--format=%T").strip()
        if state in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL"):
            watch.follow()
            watch.look_at_disk()
            if state == "COMPLETED":
                return watch.record
            raise watch.failure(f"ended as {state}")
        if state == "PENDING":  # A requeued job would wait for two minutes.
            time.sleep(_REVOKED_SECONDS)
            with suppress(JobError):  # It has started meanwhile.
                call("scontrol", "update", f"jobid={job}", "StartTime=now")
