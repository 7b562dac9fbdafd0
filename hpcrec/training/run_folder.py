"""The files of a run. Rank 0 writes them, and summary.json marks the run as finished."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path

from hpcrec.atomic import atomic_path, write_text
from hpcrec.comm.world import World
from hpcrec.errors import InputError
from hpcrec.lock import output_folder

_SUMMARY, _METRICS, _CONFIG = "summary.json", "metrics.jsonl", "config.toml"
_PREDICTIONS = "test_predictions.parquet"


class RunFolder:
    def __init__(self, path: Path, writes: bool) -> None:
        self.path = path
        self._writes = writes

    def start(self, recipe: str) -> None:
        """An earlier run's files stay until now, so that a mistyped flag costs nothing."""
        if self._writes:
            for name in (_SUMMARY, _PREDICTIONS):
                (self.path / name).unlink(missing_ok=True)
            write_text(self.path / _METRICS, "")
            write_text(self.path / _CONFIG, recipe)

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


@contextmanager
def open_run_folder(path: Path | None, overwrite: bool, world: World) -> Iterator[RunFolder]:
    """Collective."""
    with ExitStack() as stack:

        def claim() -> Path:
            chosen = path or _unused_path()
            stack.enter_context(output_folder(chosen))
            return _checked(chosen, overwrite)

        yield RunFolder(world.from_root(claim), world.is_root)


def _checked(path: Path, overwrite: bool) -> Path:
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
