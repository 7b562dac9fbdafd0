"""Runs a sweep's trials as Slurm jobs, through the script that the templates use."""

import hashlib
import os
import shlex
import subprocess
from pathlib import Path

from hpcrec.errors import InputError, JobError
from hpcrec.storage.atomic import write_text
from hpcrec.storage.outputs import starts_with_mark
from hpcrec.tools.sweep.trial import HPCREC, Trial, launcher_command
from hpcrec.tools.templates import PACKAGED, own_environment, site_file

_NOT_FOUND = 127  # The shell's exit status.
_SCRIPT = """#!/usr/bin/env bash
{requests}
#SBATCH --requeue
#SBATCH --open-mode=append

cd {folder} || exit
{settings}
source {job} || exit
{commands}
advice="To go on, run the same sweep again."
train_until_the_limit \\
    {flags}
"""


def check_options(options: list[str], in_lanes: bool) -> None:
    """They override the sweep's own, some of which it cannot do without."""
    for name in (option.partition("=")[0] for option in options):
        if name == "comment":
            raise InputError("a sweep finds its queued jobs by their comment. Drop it in --sbatch.")
        if in_lanes and name in ("job-name", "dependency"):
            raise InputError(f"--max-jobs works through the jobs' {name}. Drop it in --sbatch.")


def check_script(trial: Trial, out: Path) -> None:
    path = _script_path(trial, out)
    if path.exists() and not starts_with_mark(path, "#SBATCH --open-mode=append\n\ncd "):
        raise InputError(f"{path} is not from a sweep. Move it away, or give another --out.")


def queued(trials: list[Trial], out: Path) -> set[str]:
    """The names of those that are waiting or running."""
    jobs = _call("squeue", "--noheader", f"--user={os.getuid()}", "--format=%k").split()
    return {trial.name for trial in trials if _mark(out / trial.name) in jobs}


def job_script(trial: Trial, out: Path, launcher: str | None, requests: dict[str, object]) -> str:
    """Without `launcher`, the job chooses one as the templates do."""
    settings = {"hpcrec_site": str(site_file()), "VENV": own_environment()}
    settings["hpcrec_ranks"] = str(trial.ranks)  # Even if --sbatch asks for more tasks.
    commands = {"hpcrec": HPCREC}
    if trial.ranks == 1:
        commands["launcher"] = ["env"]
    elif launcher:
        commands["launcher"] = launcher_command(launcher)
    return _SCRIPT.format(
        requests="\n".join(f"#SBATCH --{name}={value}" for name, value in requests.items()),
        folder=shlex.quote(str(Path.cwd())),
        settings="\n".join(f"{name}={shlex.quote(to)}" for name, to in settings.items() if to),
        job=shlex.quote(str((PACKAGED / "slurm/job.sh").resolve())),
        commands="\n".join(f"{name}=({shlex.join(words)})" for name, words in commands.items()),
        flags=" \\\n    ".join(map(shlex.quote, trial.flags(out))),
    )


def submit(trial: Trial, script: str, out: Path, lane: int | None, options: list[str]) -> str:
    """Jobs in one lane share a name, and so run one after another, however each of them ends."""
    path = _script_path(trial, out)
    write_text(path, script)
    own = [f"--output={_literal(trial.log(out))}", f"--comment={_mark(out / trial.name)}"]
    if lane is None:
        own.append(f"--job-name={trial.name}")
    else:
        own += [f"--job-name={_mark(out)}-{lane}", "--dependency=singleton"]
    given = [f"--{option}" for option in options]
    return _call("sbatch", "--parsable", *own, *given, str(path)).strip()


def _script_path(trial: Trial, out: Path) -> Path:
    return trial.log(out).with_suffix(".sbatch")


def _mark(path: Path) -> str:
    return "sweep-" + hashlib.sha256(bytes(path)).hexdigest()[:12]


def _literal(path: Path) -> str:
    """Slurm expands % in a file name, unless the name has a backslash."""
    text = str(path)
    return text.replace("\\", "\\\\") if "\\" in text else text.replace("%", "%%")


def _call(*command: str) -> str:
    """After the site's file, which may load Slurm's module, and name an account and a partition."""
    shell = ["bash", "-c", 'source "$0" >&2; exec "$@"', str(site_file())]
    result = subprocess.run([*shell, *command], capture_output=True, text=True, errors="replace")
    if result.returncode == _NOT_FOUND:
        raise InputError(
            f"there is no {command[0]} here. Go to a login node, or leave --slurm out."
        )
    if result.returncode:
        raise JobError(f"{command[0]} refused: {' '.join(result.stderr.split())}.")
    return result.stdout
