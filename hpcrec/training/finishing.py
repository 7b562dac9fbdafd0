"""What follows training: the test, with the last step's weights or with the best's."""

import shlex
from dataclasses import dataclass
from typing import Any

from hpcrec.checkpoints.shelf import Shelf
from hpcrec.meter import Reading
from hpcrec.training import report
from hpcrec.training.assembly import open_trainer
from hpcrec.training.config import TrainConfig
from hpcrec.training.course import TITLES, Course, Say
from hpcrec.training.epochs import Stopped, score
from hpcrec.training.pauses import Pause, Pauses
from hpcrec.training.resuming import checkpoint_of
from hpcrec.training.run_folder import RunFolder
from hpcrec.training.trainer import Trainer


@dataclass(frozen=True)
class Trained:
    summary: dict[str, Any]  # The test adds its figures, and the peaks of memory.
    timed: Reading
    best_step: int | None  # With early stopping.

    @property
    def is_tested(self) -> bool:
        return "test" in self.summary

    def test(
        self, trainer: Trainer, course: Course, pauses: Pauses, folder: RunFolder, say: Say
    ) -> None:
        """Collective."""
        epoch = self.summary["val_by_step"][-1]["epoch"]
        predicted = course.predicted_splits(epoch) if course.run.save_predictions else []
        for split in dict.fromkeys([*predicted, "test"]):
            with folder.predictions(TITLES[split], split in predicted) as path:
                figures = score(trainer, course, split, epoch, pauses, path)
        say("\n".join(course.result_lines("test", figures)))
        resources = report.resource_figures(self.timed, trainer.device, trainer.world)
        self.summary.update(test=figures, **course.test_details(), **resources)

    def test_best(
        self, config: TrainConfig, course: Course, folder: RunFolder, shelf: Shelf, say: Say
    ) -> None:
        """Collective. A signal or the time limit leaves the run untested."""
        assert self.best_step is not None
        world, best = shelf.world, checkpoint_of(self.best_step, shelf, say)
        say(f"Scoring {best.folder}.")
        with open_trainer(config, course, best, world, lambda _: None) as (trainer, _):
            # The run is saved, and scoring adds no rows.
            pauses = Pauses(config.checkpoints, trainer.lookahead, lambda: 0, lambda: False, world)
            try:
                self.test(trainer, course, pauses, folder, say)
            except Stopped:
                say_stopped(pauses, self.summary["train"]["steps"], folder, say)


def say_stopped(pauses: Pauses, steps: int, folder: RunFolder, say: Say) -> None:
    folder.note_time()
    why = "a signal" if pauses.reason == Pause.SIGNAL else "the time limit"
    say(
        f"Stopped for {why} after step {steps}. To go on, run the same command "
        f"with --out {shlex.quote(str(folder.path))} and without --overwrite."
    )
