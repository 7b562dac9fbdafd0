"""The loop over epochs, which pauses to validate and to save, and may stop early."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from hpcrec.batch import Batch
from hpcrec.training.config import TrainConfig
from hpcrec.training.logs.console import Console
from hpcrec.training.logs.progress import Progress
from hpcrec.training.logs.tracing import traced
from hpcrec.training.stop_coordinator import StopCoordinator
from hpcrec.training.stopping import Ending, Position
from hpcrec.training.task import Metrics
from hpcrec.training.trainer import Trainer
from hpcrec.training.training_plan import TrainingPlan

logger = logging.getLogger(__name__)


class Stopped(Exception):
    """Raised on all ranks together, with no work in flight."""


def score(
    trainer: Trainer,
    plan: TrainingPlan,
    split: str,
    epoch: int,
    pauses: StopCoordinator,
    predictions: Path | None = None,
) -> Metrics:
    reader, evaluation = plan.reader(split, epoch), plan.evaluation(split, epoch, predictions)
    with trainer.reading(reader.batches()) as batches:
        figures = trainer.evaluate(pauses.until_pause(batches, saving=False), evaluation)
    if figures["samples"] + figures.get("skipped", 0) != reader.rows:
        raise Stopped
    return figures


@dataclass
class Epochs:
    config: TrainConfig
    trainer: Trainer
    plan: TrainingPlan
    position: Position
    progress: Progress
    pauses: StopCoordinator
    console: Console
    save: Callable[[], Any]
    _traced: bool = False

    def run(self) -> Ending:
        position = self.position
        self._follow_plateaus()
        while not (ending := self._ending()):
            reader = self.plan.reader("train", position.epoch)
            if position.step == 0:
                self.progress.start_epoch()
            with self.trainer.reading(reader.batches(position.epoch, position.step)) as batches:
                self._train_until_pause(batches)
                while position.step < reader.steps and self._pause():
                    self._train_until_pause(batches)
            if position.step == reader.steps:
                self._pause()
        return ending

    def _ending(self) -> Ending | None:
        return self.position.ending(self.plan.run, self.trainer.steps)

    def _epoch_end(self) -> int:
        steps = self.plan.reader("train", self.position.epoch).steps
        return self.trainer.steps + steps - self.position.step

    def _next_validation(self) -> int:
        """Past the epoch's end, if there is none in this epoch."""
        run, steps = self.config.run, self.trainer.steps
        due = self._epoch_end() + (not self.plan.validates_after(self.position.epoch))
        if run.eval_every:
            earliest = max(steps, self.position.validated_step + 1)
            due = min(due, earliest + -earliest % run.eval_every)
        return min(due, run.max_steps or due)

    def _train_until_pause(self, batches: Iterator[Batch]) -> None:
        trainer, before, validation = self.trainer, self.trainer.steps, self._next_validation()
        count = min(validation, self._epoch_end()) - before
        if every := self.config.checkpoints.checkpoint_every:
            count = min(count, every - before % every)
        if not count:
            return
        steps = trainer.train(islice(self.pauses.until_pause(batches, saving=True), count))
        if self.config.run.profile_dir and not self._traced:
            steps = traced(steps, count, self.config.run.profile_dir, trainer.world)
            self._traced = True
        self.progress.follow(self.position.epoch, steps, validation)
        self.position.step += trainer.steps - before
        if self.pauses.stops:
            raise Stopped

    def _pause(self) -> bool:
        """Validates and saves, as far as each is due. Returns whether training goes on."""
        validates = self.trainer.steps == self._next_validation()
        if validates or self.trainer.steps == self._epoch_end():
            is_best = validates and self._validate()
            if not validates:
                self.position.end_epoch(None)
            if self._ending():
                return False
            every, paused = self.config.checkpoints.checkpoint_every, self.pauses.due_now()
            if self.pauses.stops:
                raise Stopped
            keeps_best = is_best and self.config.run.keeps_best
            if not (paused or keeps_best or (every and self.trainer.steps % every == 0)):
                return True
        if self.pauses.stops_at_this_save():
            raise Stopped
        self.save()
        return True

    def _validate(self) -> bool:
        """Returns whether this is the best step so far."""
        trainer, position = self.trainer, self.position
        figures = score(trainer, self.plan, "validation", position.epoch, self.pauses)
        self.progress.validated(position.epoch, figures)
        logger.info("\n".join(self.plan.result_lines("validation", figures)))
        position.history.append({"step": trainer.steps, "epoch": position.epoch, **figures})
        if self.config.is_steered and position.watch.figure(figures) is None:
            logger.warning(
                f"The {position.watch.title} is undefined on the validation rows, so early "
                "stopping and plateaus cannot follow it. Give another --watch, or more such rows."
            )
        if trainer.steps == self._epoch_end():
            position.end_epoch(figures)
        if self._follow_plateaus() and not self._ending():
            share = trainer.update.plateau_factor
            logger.info(
                f"The {position.watch.title} has not improved, so the learning rates fall to "
                f"{share:.3g} of their full values."
            )
        return position.best() is position.history[-1]

    def _follow_plateaus(self) -> bool:
        """Returns whether the rates fell. They follow from the validations, which are saved."""
        update, before = self.trainer.update, self.trainer.update.plateau_factor
        plateaus = self.position.plateaus(self.config.run.eval_every)
        update.plateau_factor = self.config.schedule.lr_plateau_factor**plateaus
        return update.plateau_factor < before
