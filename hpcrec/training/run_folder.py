"""The files of a run. Rank 0 writes them, and summary.json marks the run as finished."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path

from hpcrec.atomic import atomic_path, write_text
from hpcrec.comm.world import World
from hpcrec.errors import InputError

_SUMMARY, _METRICS, _CONFIG = "summary.json", "metrics.jsonl", "config.toml"
_PREDICTIONS = "test_predictions.parquet"


class RunFolder:
    def __init__(self, path: Path | None, overwrite: bool, world: World) -> None:
        """Collective. Only checks: nothing is written or removed before `start`."""
        self._writes = world.is_root
        self.path = world.from_root(lambda: _checked(path, overwrite) if path else _unused_path())

    def start(self, recipe: str) -> None:
        if not self._writes:
            return
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            for name in (_SUMMARY, _PREDICTIONS):
                (self.path / name).unlink(missing_ok=True)
            write_text(self.path / _METRICS, "")
            write_text(self.path / _CONFIG, recipe)
        except OSError as error:
            raise InputError(
                f"--out {self.path} cannot be written ({error}). Choose another."
            ) from error

    def log(self, record: Mapping[str, object]) -> None:
        if self._writes:
            with (self.path / _METRICS).open("a", encoding="utf-8") as file:
                file.write(json.dumps(record) + "\n")

    @contextmanager
    def predictions(self, wanted: bool) -> Iterator[Path | None]:
        if wanted and self._writes:
            with atomic_path(self.path / _PREDICTIONS) as temporary:
                yield temporary
        else:
            yield None

    def finish(self, summary: Mapping[str, object]) -> None:
        if self._writes:
            write_text(self.path / _SUMMARY, json.dumps(summary, indent=2) + "\n")


def _checked(path: Path, overwrite: bool) -> Path:
    if path.exists() and not path.is_dir():
        raise InputError(f"--out {path} is a file. Name a folder.")
    if (path / _SUMMARY).exists() and not overwrite:
        raise InputError(f"{path} holds a finished run. Give --overwrite, or another --out.")
    if (path / _CONFIG).exists() and not (path / _METRICS).exists() and not overwrite:
        raise InputError(f"{path / _CONFIG} is not from a run. Give --overwrite, or another --out.")
    return path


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
