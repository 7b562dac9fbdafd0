"""One launch of a run: from where it stands to its summary, or to a checkpoint."""

import copy
import dataclasses
import shlex
from typing import Any

from hpcrec import __version__
from hpcrec.checkpoints.shelf import Checkpoint, Shelf
from hpcrec.data.dataset import Dataset
from hpcrec.errors import STOPPED_EARLY, JobError
from hpcrec.tasks.task import Figures
from hpcrec.training import report, resuming
from hpcrec.training.assembly import open_readers
from hpcrec.training.config import TrainConfig
from hpcrec.training.console import Console
from hpcrec.training.epochs import Epochs, Position, Stopped
from hpcrec.training.fitting import MemoryWatch
from hpcrec.training.identity import Identity
from hpcrec.training.pauses import Pause, Pauses
from hpcrec.training.progress import Progress
from hpcrec.training.recipe import format_recipe
from hpcrec.training.run_folder import RunFolder
from hpcrec.training.saving import Saver
from hpcrec.training.trainer import Trainer

_SUMMARY_VERSION = 1


class Launch:
    def __init__(
        self,
        config: TrainConfig,
        dataset: Dataset,
        identity: Identity,
        trainer: Trainer,
        folder: RunFolder,
        shelf: Shelf,
        start: Checkpoint | None,
        console: Console,
    ) -> None:
        self._config, self._dataset, self._identity = config, dataset, identity
        self._trainer, self._folder, self._shelf, self._console = trainer, folder, shelf, console
        self._newest = start
        world, run = trainer.world, config.run
        self._readers = open_readers(config, dataset, world)
        steps = run.epochs * self._readers["train"].steps
        self._progress = Progress(steps, run.log_every, console, folder, world)
        self._position, self._restarts = Position(), 0
        if start is not None:
            state = start.manifest.state
            self._position = Position(**copy.deepcopy(state["position"]))
            self._progress.restore(state["progress"])
            self._restarts, trainer.steps = state["restarts"] + 1, self._progress.run.steps
        self._saver = Saver(shelf, trainer, identity)
        grows = not (config.cache.store_dir or config.cache.no_cache)
        watch = MemoryWatch(trainer.engine.bytes_in_use if grows else lambda: 0, world)
        self._pauses = Pauses(
            config.checkpoints, trainer.lookahead, self._saver.seconds_needed, watch.is_full, world
        )

    def run(self, setup: dict[str, Any]) -> int:
        config, keep = self._config, self._config.checkpoints.keep_checkpoints
        self._begin(setup)
        epochs = Epochs(
            config,
            self._trainer,
            self._readers,
            self._position,
            self._progress,
            self._pauses,
            self._console,
            self._save,
        )
        try:
            epochs.run()
            cache = report.cache_figures(self._trainer.engine, self._trainer.world)
            if cache["borrowed"]:
                self._console.say(report.borrowing_notice(cache, self._dataset.schema))
            if keep:
                self._save()
            with self._folder.predictions(config.run.save_predictions) as path:
                test = epochs.evaluate("test", "test", path)
        except Stopped:
            self._stop()
            return STOPPED_EARLY
        self._folder.finish(self._summary(setup, test))
        self._shelf.tidy(keep)
        return 0

    def _begin(self, setup: dict[str, Any]) -> None:
        """An earlier run's files stay until now, so that a mistyped flag costs nothing."""
        config, say, trainer = self._config, self._console.say, self._trainer
        self._shelf.tidy(keep=None if self._newest else 0)
        self._folder.start(format_recipe(config.pinned(trainer.world.size)), trainer.steps)
        shown = (f"{name.replace('_', ' ')}: {value}" for name, value in setup.items())
        say(f"Run: {self._folder.path}, {', '.join(shown)}")
        schema = self._dataset.schema
        say("\n".join(report.opening_lines(config, schema, trainer.task, self._readers)))
        if self._newest:
            say(f"Resuming after step {trainer.steps}, from {self._newest.folder}.")

    def _save(self) -> None:
        position = dataclasses.asdict(self._position)
        saved = self._newest.manifest.state["position"] if self._newest else None
        if position != saved:
            self._folder.check_lock()
            state = {
                "position": position,
                "progress": self._progress.state(),
                "restarts": self._restarts,
                "slurm_job": resuming.slurm_job(),
            }
            self._newest = self._saver.save(state)
            self._shelf.tidy(self._config.checkpoints.kept_while_running)
            self._console.log(f"Saved {self._newest.folder}.")
        self._pauses.saved()

    def _stop(self) -> None:
        self._save()
        if self._pauses.reason == Pause.MEMORY:
            raise JobError(
                f"the rows in use have filled the memory, so the run was saved after step "
                f"{self._trainer.steps}. Go on with --store-dir on a local disk, or more memory."
            )
        why = "a signal" if self._pauses.reason == Pause.SIGNAL else "the time limit"
        self._console.say(
            f"Stopped for {why} after step {self._trainer.steps}. To go on, run the same command "
            f"with --out {shlex.quote(str(self._folder.path))} and without --overwrite."
        )

    def _summary(self, setup: dict[str, Any], test: Figures) -> dict[str, Any]:
        trainer, progress, world = self._trainer, self._progress, self._trainer.world
        return {
            "format_version": _SUMMARY_VERSION,
            "hpcrec_version": __version__,
            "dataset_name": self._config.dataset.dataset_name,
            **setup,
            "restarts": self._restarts,
            "train": {
                "steps": progress.run.steps,
                "timed_steps": progress.timed.steps,
                "skipped_steps": trainer.precision.skipped_steps(),
                "samples": progress.run.samples,
                "loss": progress.epoch.loss,
                "samples_per_second": progress.samples_per_second,
                "rows_decoded": world.allgather(self._readers["train"].rows_decoded),
            },
            "cache": report.cache_figures(trainer.engine, world)
            | {"hit_rate": progress.run.hit_rate(world)},
            "val": self._position.validations[-1],
            "val_by_epoch": self._position.validations,
            "test": test,
            **report.resource_figures(progress.timed.reading, trainer.device, world),
            "identity": self._identity,
        }
