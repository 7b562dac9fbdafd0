"""The loop over epochs, which pauses to save, and may stop early."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from hpcrec.batch import Batch
from hpcrec.data.reader import Reader
from hpcrec.tasks.task import Figures
from hpcrec.training import report
from hpcrec.training.config import TrainConfig
from hpcrec.training.console import Console
from hpcrec.training.pauses import Pauses
from hpcrec.training.progress import Progress
from hpcrec.training.tracing import traced
from hpcrec.training.trainer import Trainer


class Stopped(Exception):
    """Raised on all ranks together, with no work in flight."""


@dataclass
class Position:
    epoch: int = 1
    step: int = 0  # Those done in this epoch. It ends with its validation.
    validations: list[Figures] = field(default_factory=list)


@dataclass
class Epochs:
    config: TrainConfig
    trainer: Trainer
    readers: dict[str, Reader]
    position: Position
    progress: Progress
    pauses: Pauses
    console: Console
    save: Callable[[], Any]

    def run(self) -> None:
        position, trace = self.position, self.config.run.profile_dir
        while position.epoch <= self.config.run.epochs:
            if position.step == 0:
                self.progress.start_epoch()
            with closing(self.readers["train"].batches(position.epoch, position.step)) as batches:
                while position.step < self.readers["train"].steps:
                    self._train_until_pause(batches, trace)
                    trace = None
            self.progress.end_epoch(position.epoch)
            position.validations.append(self.evaluate("validation", "val"))
            position.epoch, position.step = position.epoch + 1, 0
            if position.epoch <= self.config.run.epochs:
                self._pause_between_epochs()

    def evaluate(self, split: str, title: str, predictions: Path | None = None) -> Figures:
        reader = self.readers[split]
        with closing(reader.batches()) as batches:
            until_pause = self.pauses.until_pause(batches, saving=False)
            figures = self.trainer.evaluate(until_pause, predictions)
        if figures["samples"] != reader.rows:
            raise Stopped
        self.console.say("\n".join(report.result_lines(self.trainer.task, title, figures)))
        return figures

    def _train_until_pause(self, batches: Iterator[Batch], trace: Path | None) -> None:
        trainer, position = self.trainer, self.position
        count = left = self.readers["train"].steps - position.step
        if every := self.config.checkpoints.checkpoint_every:
            count = min(left, every - trainer.steps % every)
        before = trainer.steps
        steps = trainer.train(islice(self.pauses.until_pause(batches, saving=True), count))
        if trace:
            steps = traced(steps, count, trace, trainer.world)
        self.progress.follow(position.epoch, steps)
        position.step += trainer.steps - before
        if self.pauses.stops:
            raise Stopped
        if trainer.steps - before < left:
            self.save()

    def _pause_between_epochs(self) -> None:
        """A save that falls on an epoch's last step has waited for the validation."""
        every, paused = self.config.checkpoints.checkpoint_every, self.pauses.due_between_epochs()
        if self.pauses.stops:
            raise Stopped
        if paused or (every and self.trainer.steps % every == 0):
            self.save()
