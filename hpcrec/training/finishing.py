"""What follows training: the test, with the last step's weights or with the best's."""

import logging
import shlex
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from hpcrec.checkpoints.manager import CheckpointManager
from hpcrec.runtime.meter import MeterReading
from hpcrec.training.config import TrainConfig
from hpcrec.training.epochs import Stopped, score
from hpcrec.training.logs import overview
from hpcrec.training.logs.console import quiet
from hpcrec.training.setup.builder import open_trainer
from hpcrec.training.state.resuming import checkpoint_of
from hpcrec.training.state.run_folder import RunFolder
from hpcrec.training.stop_coordinator import Pause, StopCoordinator
from hpcrec.training.trainer import Trainer
from hpcrec.training.training_plan import TITLES, TrainingPlan
from hpcrec.training.warm_start.comparison import INIT_FROM, comparison_lines, is_better

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    summary: dict[str, Any]  # The test adds its figures, and the peaks of memory.
    timed: MeterReading
    best_step: int | None  # With early stopping.

    @property
    def is_tested(self) -> bool:
        return "test" in self.summary

    def test(
        self,
        trainer: Trainer,
        plan: TrainingPlan,
        pauses: StopCoordinator,
        folder: RunFolder,
    ) -> None:
        """Collective."""
        epoch = self.summary["val_by_step"][-1]["epoch"]
        predicted = plan.predicted_splits(epoch) if plan.run.save_predictions else []
        for split in dict.fromkeys([*predicted, "test"]):
            with folder.predictions(TITLES[split], split in predicted) as path:
                figures = score(trainer, plan, split, epoch, pauses, path)
        logger.info("\n".join(plan.result_lines("test", figures)))
        resources = overview.resource_figures(self.timed, trainer.device, trainer.world)
        self.summary.update(test=figures, **plan.test_details(), **resources)
        if (old := self.summary.get(INIT_FROM)) is not None:
            old["new_is_better"] = is_better(self.summary, plan.watch)
            logger.info("\n".join(comparison_lines(self.summary)))
            if old["new_is_better"] is False:
                logger.warning(
                    f"the new model's {plan.watch.title} over the val set is no better than the "
                    "old one's. Keep serving the old one, or train on more rows or at a lower rate."
                )

    def test_best(
        self,
        config: TrainConfig,
        plan: TrainingPlan,
        folder: RunFolder,
        manager: CheckpointManager,
    ) -> None:
        """Collective. A signal or the time limit leaves the run untested."""
        assert self.best_step is not None
        world, best = manager.world, checkpoint_of(self.best_step, manager)
        logger.info(f"Scoring {best.folder}.")
        with ExitStack() as stack:
            with quiet():  # The start of training has printed the same notices.
                trainer, _ = stack.enter_context(open_trainer(config, plan, best, world))
            # The run is saved, and scoring adds no rows.
            pauses = StopCoordinator(
                config.checkpoints,
                trainer.lookahead,
                lambda: 0,
                lambda: False,
                world,
                burst=trainer.burst,
            )
            try:
                self.test(trainer, plan, pauses, folder)
            except Stopped:
                log_stop(pauses, self.summary["train"]["steps"], folder)


def log_stop(pauses: StopCoordinator, steps: int, folder: RunFolder) -> None:
    folder.note_time()
    why = "a signal" if pauses.reason == Pause.SIGNAL else "the time limit"
    logger.info(
        f"Stopped for {why} after step {steps}. To go on, run the same command "
        f"with --out {shlex.quote(str(folder.path))} and without --overwrite."
    )
