"""`train`: opens the dataset and the run folder, and finds where to take the run up."""

import gc
from pathlib import Path

from hpcrec.checkpoints.shelf import Checkpoint, Shelf
from hpcrec.comm.stalls import watching_for_stalls
from hpcrec.comm.world import World
from hpcrec.errors import STOPPED_EARLY
from hpcrec.models.registry import CODE
from hpcrec.tasks.registry import TASKS
from hpcrec.training import machine, resuming
from hpcrec.training.assembly import open_trainer
from hpcrec.training.config import TrainConfig
from hpcrec.training.console import Console
from hpcrec.training.course import Course, Start
from hpcrec.training.courses import open_course
from hpcrec.training.finishing import Trained
from hpcrec.training.graphs import train_from_graphs
from hpcrec.training.identity import Identity
from hpcrec.training.init_from import find_origin
from hpcrec.training.kept_code import with_one_code
from hpcrec.training.launch import Launch
from hpcrec.training.run_folder import RunFolder, open_run_folder
from hpcrec.training.tracing import check_trace_folder


def train(config: TrainConfig, out: Path | None, overwrite: bool, world: World) -> int:
    """Returns the exit status."""
    machine.use_huge_pages()
    console = Console(world.is_root)
    with watching_for_stalls(world, config.checkpoints.stall_timeout):
        config = with_one_code(config, out, overwrite, world)
        origin = find_origin(config, out, overwrite, world)
        config = origin.config
        course = open_course(config, world, origin.earlier)
        course.check_trainable()
        identity = course.identity() | origin.marks()
        if config.run.profile_dir:
            check_trace_folder(config.run.profile_dir)
        with open_run_folder(out, overwrite, world) as folder:
            shelf, start = Shelf(folder.path, world), None
            if not resuming.wants_overwrite(overwrite, shelf):
                free = CODE if config.checkpoints.allow_code_change else None
                same = {name: value for name, value in identity.items() if name != free}
                point = resuming.starting_point(folder, shelf, same, course, console.say)
                if point == "finished":
                    more = "Raise --epochs, or whichever limit ended it, to train on, or give"
                    how = "Give" if TASKS[config.task].epochs_per_day else more
                    console.say(
                        f"{folder.path} is already finished. {how} --overwrite to start again."
                    )
                    return 0
                start = point if isinstance(point, Checkpoint) else None
            first = start or origin.initial(course, identity, folder.path, world, console.say)
            trained = _launch(config, course, identity, folder, shelf, first, console)
            if trained is not None and not trained.is_tested:
                gc.collect()  # The last step's tables make room for the best's.
                trained.test_best(config, course, folder, shelf, console.say)
            if trained is None or not trained.is_tested:
                return STOPPED_EARLY
            folder.finish(trained.summary, course.result_files(trained.summary))
            shelf.tidy(config.checkpoints.keep_checkpoints, trained.best_step)
            return 0


def _launch(
    config: TrainConfig,
    course: Course,
    identity: Identity,
    folder: RunFolder,
    shelf: Shelf,
    start: Start,
    console: Console,
) -> Trained | None:
    with open_trainer(config, course, start, shelf.world, console.say) as (trainer, setup):
        if config.device.cuda_graphs:
            train_from_graphs(trainer, config)
        resumed = start if isinstance(start, Checkpoint) else None
        launch = Launch(config, course, identity, trainer, folder, shelf, resumed, console)
        try:
            return launch.run(setup)
        finally:
            console.clear()
