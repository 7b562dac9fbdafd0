"""Run folders as a report reads them: finished or not, and from any release."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from hpcrec.data.clicks.manifest import in_numeric_order
from hpcrec.errors import InputError
from hpcrec.models.registry import default_model
from hpcrec.training.config import all_defaults, task_named_by
from hpcrec.training.state.config_file import read_recipe
from hpcrec.training.state.records import read_launches, read_log, read_summary

Json = dict[str, Any]

_DEEPEST_SEARCH = 3
_SECONDS_UNTIL_DEAD = 120  # A live job rewrites its lock far more often; clocks may differ.


@dataclass(frozen=True)
class Run:
    """The settings and results of one run."""

    path: Path
    name: str
    status: str  # finished, running or stopped.
    task: str
    settings: Json
    summary: Json  # Empty until it has finished.
    launches: list[Json]
    log: list[Json]
    validations: list[Json]  # Each has its `step`.

    def fact(self, *keys: str) -> Any:
        """From the summary, or else from the last launch. None if it was not recorded."""
        found = (dig(source, *keys) for source in (self.summary, *self.launches[-1:]))
        return next((value for value in found if value is not None), None)

    @property
    def days(self) -> dict[str, Json]:
        """A session run's figures, by the day that was scored."""
        scored = {str(one["day"]): one for one in self.validations if "day" in one}
        return self.summary.get("days") or scored

    @property
    def dataset_fingerprint(self) -> str | None:
        return self.fact("dataset_fingerprint") or self.fact("identity", "training_files")

    def mean_over_days(self, figure: str) -> float | None:
        return mean_of([day.get(figure) for day in self.days.values()])

    def latest(self, figure: str) -> Any:
        return self.log[-1].get(figure) if self.log else None


def dig(content: Any, *keys: str) -> Any:
    for key in keys:
        content = content.get(key) if isinstance(content, dict) else None
    return content


def mean_of(values: list[Any]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def find_runs(paths: list[Path]) -> list[Run]:
    """Each path is a run, or a folder with runs in it, such as a sweep's."""
    folders: dict[Path, Path] = {}
    for path in paths:
        if not (found := list(_runs_in(path, 0))):
            problem = f"there is no run in {path}" if path.exists() else f"{path} does not exist"
            raise InputError(
                f"{problem}. Give the --out of `hpcrec train` or `hpcrec sweep`, once a job has "
                "started there."
            )
        folders |= {folder.resolve(): folder for folder in found}
    absolute = [Path(os.path.normpath(folder.absolute())) for folder in folders.values()]
    shared = os.path.commonpath([folder.parent for folder in absolute])
    return [read_run(folder, str(folder.relative_to(shared))) for folder in absolute]


def _runs_in(path: Path, depth: int) -> Iterator[Path]:
    if depth and not os.access(path, os.R_OK | os.X_OK):  # Such as lost+found.
        return
    if (path / "config.toml").is_file() and (path / "metrics.jsonl").is_file():
        yield path
    elif path.is_dir() and depth < _DEEPEST_SEARCH:
        for inner in in_numeric_order(list(path.iterdir())):
            yield from _runs_in(inner, depth + 1)


def read_run(folder: Path, name: str) -> Run:
    summary, log = read_summary(folder) or {}, list(read_log(folder))
    try:
        settings = read_recipe(folder / "config.toml")
    except InputError as error:
        if error.__cause__ is None:
            raise
        raise InputError(
            f"{folder / 'config.toml'} is damaged ({error.__cause__}). Leave this run out, or "
            "restore the file from a copy."
        ) from error
    return Run(
        folder,
        name,
        "finished" if summary else "running" if _is_alive(folder / ".lock") else "stopped",
        task_named_by(settings),
        with_defaults(settings),
        summary,
        read_launches(folder),
        log,
        _validations(summary, log),
    )


def with_defaults(settings: Json) -> Json:
    """An earlier release's run had the defaults of the flags that came later."""
    model = settings.get("model") or default_model(task_named_by(settings))
    return {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in (all_defaults(model) | settings).items()
    }


def _validations(summary: Json, log: list[Json]) -> list[Json]:
    """The first release kept them only by epoch, and only in the summary."""
    logged = [line | line["val"] for line in log if line.get("val")]
    if by_step := summary.get("val_by_step") or logged:
        return by_step
    last_steps = {line.get("epoch"): line["step"] for line in log}
    by_epoch = enumerate(summary.get("val_by_epoch", []), 1)
    return [{"step": last_steps.get(epoch, 0), **figures} for epoch, figures in by_epoch]


def _is_alive(lock: Path) -> bool:
    with suppress(FileNotFoundError):
        return time.time() - lock.stat().st_mtime < _SECONDS_UNTIL_DEAD
    return False
