"""`train`: opens the dataset and the run folder, and finds where to take the run up."""

import gc
from pathlib import Path

from hpcrec.checkpoints.shelf import Checkpoint, Shelf
from hpcrec.comm.stalls import watching_for_stalls
from hpcrec.comm.world import World
from hpcrec.data.dataset import Dataset, open_dataset
from hpcrec.errors import STOPPED_EARLY, InputError
from hpcrec.training import machine, resuming
from hpcrec.training.assembly import open_trainer
from hpcrec.training.config import TrainConfig
from hpcrec.training.console import Console
from hpcrec.training.finishing import Trained
from hpcrec.training.identity import Identity, identity_of
from hpcrec.training.launch import Launch
from hpcrec.training.run_folder import RunFolder, open_run_folder
from hpcrec.training.tracing import check_trace_folder


def train(config: TrainConfig, out: Path | None, overwrite: bool, world: World) -> int:
    """Returns the exit status."""
    machine.use_huge_pages()
    console = Console(world.is_root)
    with watching_for_stalls(world, config.checkpoints.stall_timeout):
        dataset = open_dataset(config.dataset, config.reader, config.run.seed, world)
        identity = identity_of(config, dataset, world.size)
        if not identity["training_rows"] and config.reader.limit_train_batches != 0:
            raise InputError(f"{config.dataset.location} has no training rows. Check its files.")
        _check_goals(config, dataset)
        if config.run.profile_dir:
            check_trace_folder(config.run.profile_dir)
        with open_run_folder(out, overwrite, world) as folder:
            shelf, start = Shelf(folder.path, world), None
            if not resuming.wants_overwrite(overwrite, shelf):
                point = resuming.starting_point(folder, shelf, identity, config.run, console.say)
                if point == "finished":
                    console.say(
                        f"{folder.path} is already finished. Raise --epochs, or whichever limit "
                        "ended it, to train on, or give --overwrite to start again."
                    )
                    return 0
                start = point if isinstance(point, Checkpoint) else None
            trained = _launch(config, dataset, identity, folder, shelf, start, console)
            if trained is not None and not trained.is_tested:
                gc.collect()  # The last step's tables make room for the best's.
                trained.test_best(config, dataset, folder, shelf, console.say)
            if trained is None or not trained.is_tested:
                return STOPPED_EARLY
            folder.finish(trained.summary)
            shelf.tidy(config.checkpoints.keep_checkpoints, trained.best_step)
            return 0


def _launch(
    config: TrainConfig,
    dataset: Dataset,
    identity: Identity,
    folder: RunFolder,
    shelf: Shelf,
    start: Checkpoint | None,
    console: Console,
) -> Trained | None:
    with open_trainer(config, dataset, start, shelf.world, console.say) as (trainer, setup):
        launch = Launch(config, dataset, identity, trainer, folder, shelf, start, console)
        try:
            return launch.run(setup)
        finally:
            console.clear()


def _check_goals(config: TrainConfig, dataset: Dataset) -> None:
    run, rows = config.run, dataset.splits["validation"].group_rows.sum()
    if run.keeps_best and (not rows or config.reader.limit_val_batches == 0):
        raise InputError(
            "--early-stopping-patience needs validation rows, and there are none. Check "
            "--limit-val-batches, or prepare the dataset with a --split that has some."
        )
