"""The files of a run. Rank 0 writes them, and summary.json marks the run as finished."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from hpcrec.comm.world import World
from hpcrec.errors import InputError
from hpcrec.models.code import FOLDER as CODE_FOLDER
from hpcrec.storage.atomic import atomic_path, remove_leftovers, write_text
from hpcrec.storage.lock import output_folder
from hpcrec.storage.outputs import check_folder, starts_with_mark
from hpcrec.training.logs.tensorboard import EventFile, remove_events
from hpcrec.training.state.kept_data import FOLDER as KEPT_DATA
from hpcrec.training.state.launches import Launches
from hpcrec.training.state.records import (
    LAUNCHES,
    METRICS,
    SUMMARY,
    DamagedSummary,
    read_log,
    read_summary,
)

_CONFIG, _TENSORBOARD = "config.toml", "tensorboard"
_PREDICTIONS, EVALUATION = "{}_predictions.parquet", "evaluation.json"
_EVAL_METRICS = "eval_metrics.txt"
_RESULTS = SUMMARY, *map(_PREDICTIONS.format, ("val", "test")), _EVAL_METRICS
_FILES = *_RESULTS, METRICS, _CONFIG, LAUNCHES


class RunFolder:
    """Writes a run's settings, log, predictions and summary."""

    def __init__(self, path: Path, writes: bool, check_lock: Callable[[], None]) -> None:
        self.path = path
        self.check_lock = check_lock
        self._writes = writes
        self._launches: Launches | None = None
        self._events: EventFile | None = None

    def earlier_summary(self) -> dict[str, Any] | None:
        """None if it is missing or damaged."""
        with suppress(DamagedSummary):
            return read_summary(self.path)
        return None

    def start(self, recipe: str, steps_done: int, facts: dict[str, Any], tensorboard: bool) -> None:
        """Drops the log of later steps, which are about to be taken again."""
        if self._writes:
            for name in _RESULTS:
                (self.path / name).unlink(missing_ok=True)
            if is_evaluation(self.path / EVALUATION):
                (self.path / EVALUATION).unlink()
            for name in _FILES:
                remove_leftovers(self.path / name)
            logged = read_log(self.path) if steps_done else ()
            kept = [line for line in logged if line["step"] <= steps_done]
            write_text(self.path / METRICS, "".join(json.dumps(line) + "\n" for line in kept))
            write_text(self.path / _CONFIG, recipe)
            self._launches = Launches(self.path, facts)
            remove_events(self.path / _TENSORBOARD)
            if tensorboard:
                self._events = EventFile(self.path / _TENSORBOARD)
                for line in kept:
                    self._events.log(line)

    def log(self, record: Mapping[str, object]) -> None:
        if self._writes:
            with (self.path / METRICS).open("a", encoding="utf-8") as file:
                file.write(json.dumps(record) + "\n")
        if self._events:
            self._events.log(record)
        if self._launches:
            self._launches.note_if_due()

    def note_time(self) -> None:
        if self._launches:
            self._launches.note()

    @contextmanager
    def predictions(self, split: str, wanted: bool) -> Iterator[Path | None]:
        if wanted and self._writes:
            with atomic_path(self.path / _PREDICTIONS.format(split)) as temporary:
                yield temporary
        else:
            yield None

    def finish(self, summary: Mapping[str, Any], more_files: Mapping[str, Any]) -> None:
        if self._launches:
            self.check_lock()
            for name, figures in more_files.items():
                write_text(self.path / name, json.dumps(figures, indent=2) + "\n")
            content = {**summary, **self._launches.for_summary()}
            write_text(self.path / SUMMARY, json.dumps(content, indent=2) + "\n")

    def close(self) -> None:
        if self._events:
            self._events.close()


@contextmanager
def open_run_folder(wanted: Path | None, world: World) -> Iterator[RunFolder]:
    """Collective. Takes what `check_run_folder` gave."""
    path = world.from_root(lambda: wanted or _unused_path())
    with (
        output_folder(path) if world.is_root else nullcontext(lambda: None) as check_lock,
        closing(RunFolder(path, world.is_root, check_lock)) as folder,
    ):
        yield folder


def check_run_folder(out: Path) -> Path:
    """Refuses a folder in which files of another tool have a run's names."""
    out = check_folder(out)
    if not _holds_run(out):
        taken = [*map(out.joinpath, _FILES), out / EVALUATION, *out.glob("checkpoints/*_step_*")]
        taken += out.glob(f"{KEPT_DATA}/*")
        # A launch that is killed as it starts leaves an empty log.
        for path in (path for path in taken if path.exists() and path.stat().st_size):
            raise InputError(f"{path} is not from a run. Move it away, or give another --out.")
    return out


def own_paths(run: Path) -> list[Path]:
    """What `train` writes there."""
    return [run / name for name in (*_FILES, "checkpoints", CODE_FOLDER, KEPT_DATA)]


def is_evaluation(path: Path) -> bool:
    return starts_with_mark(path, '{\n  "format_version": 1,\n  "ranks": ')


def _holds_run(folder: Path) -> bool:
    """Any one sign will do, since files get lost or damaged. A config.toml alone is a recipe."""
    checkpoints = folder.glob("checkpoints/*/checkpoint.json")
    return (
        starts_with_mark(folder / SUMMARY, '"hpcrec_version": ')
        or starts_with_mark(folder / LAUNCHES, '"hpcrec_version": ')
        or (starts_with_mark(folder / _CONFIG, "hpcrec train") and (folder / METRICS).exists())
        or any(starts_with_mark(path, '"hpcrec-checkpoint"') for path in checkpoints)
    )


def _unused_path() -> Path:
    """Creates the folder, so that two jobs that start in the same second get different ones."""
    stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    for attempt in count(1):
        path = Path("runs", stamp if attempt == 1 else f"{stamp}_{attempt}")
        try:
            path.mkdir(parents=True)
            break
        except FileExistsError:
            continue
    return path
