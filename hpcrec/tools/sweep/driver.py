"""`sweep`: finds the runs that are still to do, and runs, submits or lists them."""

import dataclasses
import shlex
import shutil
import tomllib
from pathlib import Path

from hpcrec.errors import STOPPED_EARLY, InputError, JobError
from hpcrec.options import flag
from hpcrec.runtime.imports import heavy_imports
from hpcrec.storage.outputs import check_folder
from hpcrec.tasks.registry import TASKS
from hpcrec.tools.config import ReportConfig, SweepConfig
from hpcrec.tools.plan.config import PlanConfig
from hpcrec.tools.report.driver import report
from hpcrec.tools.report.formats import shown
from hpcrec.tools.report.runs import read_run, with_defaults
from hpcrec.tools.sweep import slurm
from hpcrec.tools.sweep.local import run_here
from hpcrec.tools.sweep.trial import HPCREC, Trial
from hpcrec.training.config import CheckpointConfig
from hpcrec.training.state.old_defaults import left_to_the_run
from hpcrec.training.state.records import DamagedSummary

_LENGTHEN = {"epochs", "max_steps"}  # `train` goes on with a finished run when these rise.
_NO_MATTER = {"profile_dir", "store_dir", *(f.name for f in dataclasses.fields(CheckpointConfig))}


def sweep(
    trials: list[Trial], out: Path, config: SweepConfig, job: PlanConfig, sbatch: list[str]
) -> int:
    """Returns the exit status."""
    out = check_folder(out).resolve()
    if (out / "config.toml").exists():
        raise InputError(f"--out {out} is a single run. Name a folder for the sweep.")
    if sbatch and not config.slurm:
        raise InputError("--sbatch has no effect without --slurm. Add that.")
    slurm.check_options(sbatch, in_lanes=config.max_jobs is not None)
    for trial in trials:
        slurm.check_script(trial, out)
    valid = [trial for trial in trials if not isinstance(trial.outcome, InputError)]
    to_do = [trial for trial in valid or trials if not _is_finished(trial, out)]
    counts = f"{len(trials)} runs, {len(valid) - len(to_do)} finished"
    if config.slurm and not config.dry_run:
        queued = slurm.queued(to_do, out)
        to_do = [trial for trial in to_do if trial.name not in queued]
        counts += f", {len(queued)} in the queue"
    print(f"Sweep {out}: {counts}, {len(to_do)} to do.", flush=True)
    failed = [trial.name for trial in trials if isinstance(trial.outcome, InputError)]
    for trial in trials:
        if trial.name in failed:
            print(f"{trial.name} cannot run: {trial.outcome}", flush=True)

    if config.dry_run:
        _list(to_do, out, config, job, sbatch)
        return 0
    stopped = 0
    (out / "jobs").mkdir(parents=True, exist_ok=True)
    for trial in to_do:
        if not isinstance(trial.outcome, InputError) and trial.config.model.code:
            trial.config.model.code.keep(out)
    if config.slurm:
        failed += _submit(to_do, out, config, job, sbatch)
    else:
        statuses = run_here(to_do, out, config.launcher, config.max_jobs or 1)
        failed += [name for name, status in statuses.items() if status not in (0, STOPPED_EARLY)]
        stopped = sum(status == STOPPED_EARLY for status in statuses.values())
        if runs := [out / one.name for one in valid if (out / one.name / "summary.json").exists()]:
            report(runs, ReportConfig())
    if failed:
        raise JobError(
            f"{len(failed)} of {len(trials)} runs failed, as shown above. The same command tries "
            "those again."
        )
    if stopped:
        print(f"{stopped} of {len(trials)} runs are unfinished. The same command goes on.")
    return STOPPED_EARLY if stopped else 0


def _is_finished(trial: Trial, out: Path) -> bool:
    wanted = with_defaults(tomllib.loads(trial.recipe())) | {"ranks": trial.ranks}
    if not (out / trial.name / "summary.json").exists():
        return False
    try:
        run = read_run(out / trial.name, trial.name)
    except DamagedSummary:
        return False
    stored = run.settings | {"ranks": run.fact("ranks")}
    changed = {name for name in stored if stored[name] != wanted.get(name)} - _NO_MATTER
    # The first release had no `auto`, and its recipes had numbers for the cache.
    recipe_is_newer = wanted.get("cache_ratio") == "auto" and run.fact("cache_sized_by") is None
    changed -= left_to_the_run(wanted, run.summary.get("identity", {}), recipe_is_newer)
    if others := sorted(changed - _LENGTHEN):
        name = others[0]
        raise InputError(
            f"{run.path} was finished with {flag(name)} {shown(stored[name])}, and this sweep has "
            f"{shown(wanted.get(name))}. Give another --out, or remove that run."
        )
    return not changed


def _needs(trial: Trial, job: PlanConfig) -> tuple[float | None, dict[str, object]]:
    """Its bytes of disk, and its options of sbatch."""
    job = dataclasses.replace(job, ranks=trial.ranks)
    if "plan" not in TASKS[trial.config.task].parts:
        return None, job.requests(on_gpu=trial.config.device.device != "cpu")
    with heavy_imports():
        from hpcrec.tools.plan.estimate import make_plan

    plan = make_plan(trial.config, job)
    return plan.run_disk, plan.sbatch


def _list(
    trials: list[Trial], out: Path, config: SweepConfig, job: PlanConfig, options: list[str]
) -> None:
    lasting: list[float] = []
    passing: list[float] = []  # Of runs that keep no checkpoint.
    for trial in trials:
        size, requests = _needs(trial, job)
        if size is not None:
            (lasting if trial.config.checkpoints.keep_checkpoints else passing).append(size)
        words = ["disk not estimated" if size is None else f"{size / 1e9:,.3f} GB"]
        asked = {name: f"{name}={value}" for name, value in requests.items() if config.slurm}
        asked |= {option.partition("=")[0]: option for option in options}
        words += [f"--{option}" for option in asked.values()]
        print(f"{trial.name}: {' '.join(words)}")
        # A job finds its launcher when it starts, unless it is given one.
        is_open = config.slurm and not config.launcher
        program = [*HPCREC, "train"] if is_open else trial.program(config.launcher)
        print("  " + shlex.join(program + trial.flags(out)), flush=True)
    at_once = config.max_jobs or (len(trials) if config.slurm else 1)
    disk = sum(lasting) + sum(sorted(passing, reverse=True)[:at_once])
    free = shutil.disk_usage(next(path for path in (out, *out.parents) if path.exists())).free
    print(f"{len(trials)} jobs, {min(at_once, len(trials))} at a time.")
    if lasting or passing:
        print(
            f"Disk: up to {disk / 1e9:,.3f} GB, of {free / 1e9:,.1f} GB free."
            + (disk > free) * " That does not fit: add --keep-checkpoints 0."
        )


def _submit(
    trials: list[Trial], out: Path, config: SweepConfig, job: PlanConfig, options: list[str]
) -> list[str]:
    """The names of those that were refused."""
    refused = []
    for number, trial in enumerate(trials):
        lane = number % config.max_jobs if config.max_jobs else None
        try:
            _, requests = _needs(trial, job)
            script = slurm.job_script(trial, out, config.launcher, requests)
            job_id = slurm.submit(trial, script, out, lane, options)
            print(f"{trial.name} is job {job_id}.", flush=True)
        except JobError as error:
            refused.append(trial.name)
            print(f"{trial.name} was not submitted: {error}", flush=True)
    if len(refused) < len(trials):
        print(f"To follow them: hpcrec report {shlex.quote(str(out))}")
    return refused
