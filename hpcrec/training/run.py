"""`train`: opens the dataset and the run folder, and finds where to take the run up."""

from pathlib import Path

from hpcrec.checkpoints.shelf import Checkpoint, Shelf
from hpcrec.comm.stalls import watching_for_stalls
from hpcrec.comm.world import World
from hpcrec.data.dataset import open_dataset
from hpcrec.errors import InputError
from hpcrec.training import machine, resuming
from hpcrec.training.assembly import open_trainer
from hpcrec.training.config import TrainConfig
from hpcrec.training.console import Console
from hpcrec.training.identity import identity_of
from hpcrec.training.launch import Launch
from hpcrec.training.run_folder import open_run_folder
from hpcrec.training.tracing import check_trace_folder


def train(config: TrainConfig, out: Path | None, overwrite: bool, world: World) -> int:
    """Returns the exit status."""
    machine.use_huge_pages()
    console = Console(world.is_root)
    with watching_for_stalls(world, config.checkpoints.stall_timeout):
        dataset = open_dataset(config.dataset, config.reader, config.run.seed, world)
        identity = identity_of(config, dataset, world.size)
        if not identity["training_rows"] and config.reader.limit_train_batches != 0:
            raise InputError(f"{config.dataset.dataset_dir} has no training rows. Check its files.")
        if config.run.profile_dir:
            check_trace_folder(config.run.profile_dir)
        with open_run_folder(out, overwrite, world) as folder:
            shelf, start = Shelf(folder.path, world), None
            if not resuming.wants_overwrite(overwrite, shelf):
                epochs = config.run.epochs
                point = resuming.starting_point(folder, shelf, identity, epochs, console.say)
                if point == "finished":
                    console.say(
                        f"{folder.path} is already finished. Raise --epochs to train on, or give "
                        "--overwrite to start again."
                    )
                    return 0
                start = point if isinstance(point, Checkpoint) else None
            with open_trainer(config, dataset, start, world, console.say) as (trainer, setup):
                launch = Launch(config, dataset, identity, trainer, folder, shelf, start, console)
                try:
                    return launch.run(setup)
                finally:
                    console.clear()
