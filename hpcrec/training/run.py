"""`train`: opens the dataset and the run folder, and finds where to take the run up."""

import gc
import logging
from pathlib import Path

from hpcrec.checkpoints.manager import Checkpoint, CheckpointManager
from hpcrec.comm.stalls import watching_for_stalls
from hpcrec.comm.world import World
from hpcrec.errors import STOPPED_EARLY
from hpcrec.models.registry import CODE
from hpcrec.tasks.registry import TASKS
from hpcrec.training.config import TrainConfig
from hpcrec.training.finishing import Trained
from hpcrec.training.logs.console import Console
from hpcrec.training.logs.tracing import check_trace_folder
from hpcrec.training.setup import machine
from hpcrec.training.setup.builder import open_trainer
from hpcrec.training.setup.graphs import train_from_graphs
from hpcrec.training.state import resuming
from hpcrec.training.state.fingerprint import RunFingerprint
from hpcrec.training.state.kept_code import with_one_code
from hpcrec.training.state.run_folder import RunFolder, check_run_folder, open_run_folder
from hpcrec.training.training_job import TrainingJob
from hpcrec.training.training_plan import Start, TrainingPlan, open_plan
from hpcrec.training.warm_start.sources import find_origin

logger = logging.getLogger(__name__)


def train(config: TrainConfig, out: Path | None, overwrite: bool, world: World) -> int:
    """Returns the exit status."""
    machine.use_huge_pages()
    console = Console(world.is_root)
    with watching_for_stalls(world, config.checkpoints.stall_timeout):
        out = world.from_root(lambda: out and check_run_folder(out))
        config = with_one_code(config, out, overwrite, world)
        origin = find_origin(config, out, overwrite, world)
        config = origin.config
        plan = open_plan(config, world, origin.earlier)
        plan.check_trainable()
        identity = origin.identity(plan)
        if config.run.profile_dir:
            check_trace_folder(config.run.profile_dir)
        with open_run_folder(out, world) as folder:
            manager, start = CheckpointManager(folder.path, world), None
            if not resuming.wants_overwrite(overwrite, manager):
                free = CODE if config.checkpoints.allow_code_change else None
                same = {name: value for name, value in identity.items() if name != free}
                point = resuming.starting_point(folder, manager, same, plan)
                if point == "finished":
                    manager.tidy()  # The job may have been killed as it did so.
                    more = "Raise --epochs, or whichever limit ended it, to train on, or give"
                    how = "Give" if TASKS[config.task].epochs_per_day else more
                    logger.info(
                        f"{folder.path} is already finished. {how} --overwrite to start again."
                    )
                    return 0
                start = point if isinstance(point, Checkpoint) else None
            first = start or origin.initial(plan, identity, folder.path, world)
            trained = _launch(config, plan, identity, folder, manager, first, console)
            if trained is not None and not trained.is_tested:
                gc.collect()  # The last step's tables make room for the best's.
                trained.test_best(config, plan, folder, manager)
            if trained is None or not trained.is_tested:
                return STOPPED_EARLY
            folder.finish(trained.summary, plan.result_files(trained.summary))
            manager.tidy(config.checkpoints.keep_checkpoints, trained.best_step)
            return 0


def _launch(
    config: TrainConfig,
    plan: TrainingPlan,
    identity: RunFingerprint,
    folder: RunFolder,
    manager: CheckpointManager,
    start: Start,
    console: Console,
) -> Trained | None:
    with open_trainer(config, plan, start, manager.world) as (trainer, setup):
        if config.device.cuda_graphs:
            train_from_graphs(trainer, config)
        resumed = start if isinstance(start, Checkpoint) else None
        launch = TrainingJob(config, plan, identity, trainer, folder, manager, resumed, console)
        try:
            return launch.run(setup)
        finally:
            console.clear()
