"""Runs a sweep's trials on this machine."""

import signal
import subprocess
import time
from collections import deque
from pathlib import Path

from hpcrec.errors import STOPPED_EARLY
from hpcrec.runtime.signals import asked_to_stop, noting_signals
from hpcrec.tools.sweep.trial import Trial

_POLL_SECONDS = 0.1
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)  # The second is mpirun's way to say it.


def run_here(trials: list[Trial], out: Path, launcher: str | None, at_once: int) -> dict[str, int]:
    """Each one's exit status. A signal makes those that are running save, and starts no more."""
    waiting = deque((trial, trial.program(launcher) + trial.flags(out)) for trial in trials)
    statuses = dict.fromkeys((trial.name for trial in trials), STOPPED_EARLY)
    running: dict[subprocess.Popen[bytes], Trial] = {}
    # What earlier tries logged says nothing of this one's failure.
    logged = {one.name: one.log(out).stat().st_size for one in trials if one.log(out).exists()}
    stopping = False
    with noting_signals():
        try:
            while running or (waiting and not stopping):
                if asked_to_stop() and not stopping:
                    stopping = True
                    for process in running:
                        process.send_signal(signal.SIGUSR1)
                while waiting and not stopping and len(running) < at_once:
                    trial, command = waiting.popleft()
                    print(f"[{len(trials) - len(waiting)}/{len(trials)}] {trial.name}", flush=True)
                    running[_start(command, trial.log(out))] = trial
                time.sleep(_POLL_SECONDS)
                for process in [one for one in running if one.poll() is not None]:
                    trial, status = running.pop(process), process.returncode
                    # The signal kills a rank that is too young to catch it.
                    statuses[trial.name] = STOPPED_EARLY if stopping and status else status
                    _tell(trial, statuses[trial.name], trial.log(out), logged.get(trial.name, 0))
        finally:
            for process in running:
                process.terminate()
    return statuses


def _start(command: list[str], log: Path) -> subprocess.Popen[bytes]:
    with log.open("ab") as file:
        # In a session of its own, since mpirun answers Ctrl-C by killing its ranks unsaved.
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
        )


def _tell(trial: Trial, status: int, log: Path, start: int) -> None:
    if status == STOPPED_EARLY:
        print(f"{trial.name} stopped early.", flush=True)
    elif status:
        lines = log.read_bytes()[start:].decode(errors="replace").splitlines()
        errors = [line.partition("hpcrec: error: ")[2] for line in lines if "hpcrec: error" in line]
        killed = "it was killed, as happens when memory runs out." * (status in _KILLED)
        cause = errors[-1] if errors else killed or f"exit status {status}."
        print(f"{trial.name} failed: {cause} See {log}", flush=True)
