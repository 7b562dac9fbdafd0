"""The lines of metrics.jsonl as TensorBoard's events."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hpcrec.storage.names import plain_name

logger = logging.getLogger(__name__)

_SUFFIX = ".hpcrec"


def remove_events(folder: Path) -> None:
    for path in folder.glob(f"events.out.tfevents.*{_SUFFIX}"):
        path.unlink()


class EventFile:
    """Writes nothing where TensorBoard is missing, which is no reason to end a queued job."""

    def __init__(self, folder: Path) -> None:
        self._writer, self._open = None, ExitStack()
        try:
            from torch.utils.tensorboard import SummaryWriter

            folder.mkdir(exist_ok=True)
            name = self._open.enter_context(plain_name(folder))
            self._writer = SummaryWriter(name, flush_secs=10, filename_suffix=_SUFFIX)
        except ImportError:
            logger.warning(
                "--tensorboard writes nothing until you run `pip install tensorboard`. "
                "The figures are in metrics.jsonl all the same."
            )

    def log(self, line: Mapping[str, Any]) -> None:
        if self._writer:
            for tag, value in _scalars(line, ""):
                self._writer.add_scalar(tag, value, line["step"])

    def close(self) -> None:
        with self._open:
            if self._writer:
                self._writer.close()


def _scalars(figures: Mapping[str, Any], group: str) -> Iterator[tuple[str, float]]:
    for name, value in figures.items():
        if isinstance(value, Mapping):
            yield from _scalars(value, f"{group}{name}/")
        elif isinstance(value, int | float) and name not in ("step", "samples"):
            yield (group or "train/") + name, value
