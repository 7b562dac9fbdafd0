"""One launch of a run: from where it stands to the end of training, or to a checkpoint."""

import copy
import dataclasses
import logging
from functools import partial
from typing import Any

from hpcrec import __version__
from hpcrec.checkpoints.manager import Checkpoint, CheckpointManager
from hpcrec.errors import JobError
from hpcrec.training.config import TrainConfig
from hpcrec.training.epochs import Epochs, Stopped, score
from hpcrec.training.finishing import Trained, log_stop
from hpcrec.training.logs import overview
from hpcrec.training.logs.console import Console
from hpcrec.training.logs.progress import Progress
from hpcrec.training.memory.guard import MemoryWatch
from hpcrec.training.state import kept_data, resuming
from hpcrec.training.state.config_file import format_recipe
from hpcrec.training.state.fingerprint import RunFingerprint
from hpcrec.training.state.launches import describe_launch
from hpcrec.training.state.run_folder import RunFolder
from hpcrec.training.state.saving import Saver
from hpcrec.training.stop_coordinator import Pause, StopCoordinator
from hpcrec.training.stopping import Ending, Position, Validation, figures_of
from hpcrec.training.trainer import Trainer
from hpcrec.training.training_plan import TITLES, TrainingPlan
from hpcrec.training.warm_start.comparison import INIT_FROM, last_epoch
from hpcrec.training.warm_start.lineage import known_ids
from hpcrec.training.warm_start.origin import PARENT, STARTED_FROM

logger = logging.getLogger(__name__)

_SUMMARY_VERSION = 1
_FEW_ROWS = 1 << 17  # A default cache that borrows no more, as on small data, needs no advice.


class TrainingJob:
    """Trains until the run ends or is stopped, and saves on the way."""

    def __init__(
        self,
        config: TrainConfig,
        plan: TrainingPlan,
        identity: RunFingerprint,
        trainer: Trainer,
        folder: RunFolder,
        manager: CheckpointManager,
        start: Checkpoint | None,
        console: Console,
    ) -> None:
        self._config, self._plan, self._identity = config, plan, identity
        self._trainer, self._folder, self._manager, self._console = (
            trainer,
            folder,
            manager,
            console,
        )
        self._start = start
        world, run = trainer.world, config.run
        self._progress = Progress(
            plan.total_steps, run.log_every, trainer.update.rates, console, folder, world
        )
        self._position, self._restarts = Position(watch=plan.watch), 0
        self._old: dict[str, Any] = {}  # The figures of the model in --init-from.
        if start is not None:
            state = start.manifest.state
            self._old = {name: state[name] for name in state if name == INIT_FROM}
            self._position, trainer.steps = resuming.position_in(start.manifest)
            self._progress.restore(state["progress"])
            self._restarts = state["restarts"] + 1
            trainer.update.count = state.get("updates", trainer.steps)
        self._saved_position = start and resuming.position_in(start.manifest)[0]
        self._saver = saver = Saver(manager, trainer, identity, folder.check_lock, console.log)
        growing = trainer.engine.bytes_in_use if plan.sizing.store == "memory" else lambda: 0
        watch = MemoryWatch(growing, trainer.engine.snapshot_bytes(), world)
        self._pauses = StopCoordinator(
            config.checkpoints,
            trainer.lookahead,
            saver.seconds_needed,
            watch.is_full,
            world,
            saver.seconds_since_last,
            trainer.burst,
        )

    def run(self, setup: dict[str, Any]) -> Trained | None:
        """Returns None if it stopped early, with a checkpoint."""
        with self._saver.writing_in_background():
            return self._run(setup | self._plan.sizing.choices())

    def _run(self, setup: dict[str, Any]) -> Trained | None:
        config, trainer = self._config, self._trainer
        self._begin(setup)
        epochs = Epochs(
            config,
            trainer,
            self._plan,
            self._position,
            self._progress,
            self._pauses,
            self._console,
            partial(self._save, in_background=True),
        )
        try:
            if PARENT in self._identity and not (self._old or trainer.steps):
                self._score_parent()
            ending = epochs.run()
            for line in overview.ending_lines(ending, config.run, self._position):
                logger.info(line)
            cache = overview.cache_figures(trainer.engine, trainer.world)
            is_chosen = self._plan.sizing.sized_by == "setting"
            if cache["borrowed"] and (is_chosen or cache["rows_needed"] > _FEW_ROWS):
                logger.info(overview.borrowing_notice(cache, self._plan.table_rows))
            best_step = self._best_step()
            if config.checkpoints.keep_checkpoints or best_step is not None:
                self._save()
            self._saver.finish()
            summary = self._summary(setup, ending, cache)
            trained = Trained(summary, self._progress.timed.reading, best_step)
            if best_step in (None, trainer.steps):
                trained.test(trainer, self._plan, self._pauses, self._folder)
        except Stopped:
            self._stop()
            return None
        return trained

    def _score_parent(self) -> None:
        """Before the first step the weights are still its own, as far as it knows the ids."""
        plan, trainer, parent = self._plan, self._trainer, self._identity[PARENT]
        known, epoch = known_ids(self._config, plan, parent, trainer.world), last_epoch(plan)
        with plan.scoring_as(parent, known, trainer.task):
            old = {
                t: score(trainer, plan, split, epoch, self._pauses) for split, t in TITLES.items()
            }
        self._old = {INIT_FROM: old}
        if (figure := plan.watch.figure(old["val"])) is not None:
            logger.info(f"The old model's {plan.watch.title} on the val set is {figure:.6f}.")

    def _best(self) -> Validation | None:
        return self._position.best() if self._config.run.keeps_best else None

    def _best_step(self) -> int | None:
        return best["step"] if (best := self._best()) else None

    def _begin(self, setup: dict[str, Any]) -> None:
        """An earlier run's files stay until now, so that a mistyped flag costs nothing."""
        config, trainer = self._config, self._trainer
        self._manager.tidy(keep=None if self._start else 0)
        if config.model.code and trainer.world.is_root:
            config.model.code.keep(self._folder.path)
        recipe = format_recipe(config.pinned(trainer.world.size))
        facts = describe_launch(setup, self._identity, trainer.steps, trainer.world)
        self._folder.start(recipe, self._progress.logged_steps, facts, config.run.tensorboard)
        trainer.world.from_root(self._keep_data)
        shown = (f"{name.replace('_', ' ')}: {value}" for name, value in setup.items())
        logger.info(f"Run: {self._folder.path}, {', '.join(shown)}")
        logger.info("\n".join(self._plan.opening_lines(trainer.task)))
        for warning in self._plan.warnings():
            logger.warning(warning)
        if self._start:
            logger.info(f"Resuming after step {trainer.steps}, from {self._start.folder}.")
        elif STARTED_FROM in self._identity:
            self._save()  # From now on the run does not need its first weights' source.

    def _keep_data(self) -> None:
        run, config = self._folder.path, self._config
        if self._start is None:
            kept_data.drop_kept_data(run)
        leaves_weights = config.checkpoints.keep_checkpoints or config.run.keeps_best
        if leaves_weights and not kept_data.has_kept_data(run):
            kept_data.keep_data(run, self._plan.export_data(), self._trainer.world.meter.beat)

    def _save(self, in_background: bool = False) -> None:
        if self._position == self._saved_position:
            self._saver.skip()
            return
        self._saved_position = copy.deepcopy(self._position)
        state = {
            "position": dataclasses.asdict(self._position),
            "updates": self._trainer.update.count,
            "progress": self._progress.state(),
            "restarts": self._restarts,
            "slurm_job": resuming.slurm_job(),
            **self._old,
        }
        keep = self._config.checkpoints.kept_while_running
        self._saver.save(state, keep, self._best_step(), in_background)

    def _stop(self) -> None:
        self._save()
        self._saver.finish()
        if self._pauses.reason == Pause.MEMORY:
            raise JobError(
                f"the rows in use have filled the memory, so the run was saved after step "
                f"{self._trainer.steps}. Go on with --store-dir on a local disk, or more memory."
            )
        log_stop(self._pauses, self._trainer.steps, self._folder)

    def _summary(
        self, setup: dict[str, Any], ending: Ending, cache: dict[str, Any]
    ) -> dict[str, Any]:
        trainer, progress, world = self._trainer, self._progress, self._trainer.world
        history, last_step = self._position.history, self._best_step() or trainer.steps
        return {
            "format_version": _SUMMARY_VERSION,
            "hpcrec_version": __version__,
            "dataset_name": self._config.dataset.dataset_name,
            **setup,
            "restarts": self._restarts,
            "ended_by": ending,
            "best_step": self._best_step(),
            "train": {
                "steps": progress.run.steps,
                "timed_steps": progress.timed.steps,
                "skipped_steps": trainer.precision.skipped_steps(),
                "samples": progress.run.samples,
                "loss": progress.epoch.loss,
                "seconds": sum(progress.run.reading.seconds.values()),
                "samples_per_second": progress.samples_per_second,
                "rows_decoded": world.allgather(self._plan.rows_decoded()),
            },
            "cache": cache | {"hit_rate": progress.run.hit_rate(world)},
            "val": figures_of(self._best() or self._position.history[-1]),
            "val_by_epoch": self._position.validations,
            "val_by_step": self._position.history,
            **self._plan.results([one for one in history if one["step"] <= last_step]),
            **self._old,
            "identity": self._identity,
        }
