"""`train`: runs the epochs, scores the test rows and writes the summary."""

import dataclasses
from pathlib import Path

import torch

from hpcrec import __version__
from hpcrec.comm.world import World
from hpcrec.data.dataset import Dataset, open_dataset
from hpcrec.data.reader import Reader
from hpcrec.errors import InputError, JobError
from hpcrec.tasks.task import Figures
from hpcrec.training import machine, report
from hpcrec.training.assembly import open_trainer
from hpcrec.training.config import TrainConfig
from hpcrec.training.console import Console
from hpcrec.training.progress import Progress
from hpcrec.training.recipe import format_recipe
from hpcrec.training.run_folder import RunFolder, open_run_folder
from hpcrec.training.tracing import check_trace_folder, traced
from hpcrec.training.trainer import Trainer

_SUMMARY_VERSION = 1


def train(config: TrainConfig, out: Path | None, overwrite: bool, world: World) -> None:
    machine.keep_freed_memory()
    machine.use_huge_pages()
    dataset = open_dataset(config.dataset, config.reader, config.run.seed, world)
    if not dataset.splits["train"].group_rows.sum() and config.reader.limit_train_batches != 0:
        raise InputError(f"{config.dataset.dataset_dir} has no training rows. Check its files.")
    if config.run.profile_dir:
        check_trace_folder(config.run.profile_dir)
    console, threads = Console(world.is_root), machine.size_thread_pool(world)
    try:
        with (
            open_run_folder(out, overwrite, world) as folder,
            open_trainer(config, dataset, world, console.say) as (trainer, choices),
        ):
            folder.start(format_recipe(config.pinned(world.size)))
            setup = {"ranks": world.size, "threads": threads, **choices}
            shown = (f"{name.replace('_', ' ')}: {value}" for name, value in setup.items())
            console.say(f"Run: {folder.path}, {', '.join(shown)}")
            head = {
                "format_version": _SUMMARY_VERSION,
                "hpcrec_version": __version__,
                "dataset_name": config.dataset.dataset_name,
            }
            folder.finish(head | setup | _run(config, dataset, trainer, folder, console))
    except torch.OutOfMemoryError as error:
        fraction = config.device.memory_fraction
        more = "" if fraction is None else f", or raise --memory-fraction from {fraction:g}"
        raise JobError(
            f"the GPU is out of memory. Lower the batch size or --cache-ratio{more}."
        ) from error
    finally:
        console.clear()


def _run(
    config: TrainConfig, dataset: Dataset, trainer: Trainer, folder: RunFolder, console: Console
) -> dict[str, object]:
    run, world, reading = config.run, trainer.world, config.reader
    if config.device.no_overlap:
        reading = dataclasses.replace(reading, num_workers=0)
    readers = {
        split: Reader(source, split, reading, run.seed, world)
        for split, source in dataset.splits.items()
    }
    console.say("\n".join(report.opening_lines(config, dataset.schema, trainer.task, readers)))

    progress = Progress(run.epochs * readers["train"].steps, run.log_every, console, folder, world)
    validations: list[Figures] = []
    for epoch in range(1, run.epochs + 1):
        steps = trainer.train(readers["train"].batches(epoch))
        if run.profile_dir and epoch == 1:
            steps = traced(steps, readers["train"].steps, run.profile_dir, world)
        progress.follow(epoch, steps)
        validations.append(trainer.evaluate(readers["validation"].batches()))
        console.say("\n".join(report.result_lines(trainer.task, "val", validations[-1])))
    with folder.predictions(run.save_predictions) as path:
        test = trainer.evaluate(readers["test"].batches(), path)
    cache = report.cache_figures(trainer.engine, world)
    if cache["borrowed"]:
        console.say(report.borrowing_notice(cache, dataset.schema))
    console.say("\n".join(report.result_lines(trainer.task, "test", test)))

    return {
        "train": {
            "steps": progress.run.steps,
            "timed_steps": progress.timed.steps,
            "skipped_steps": trainer.precision.skipped_steps(),
            "samples": progress.run.samples,
            "loss": progress.epoch.loss,
            "samples_per_second": progress.timed.samples_per_second,
            "rows_decoded": world.allgather(readers["train"].rows_decoded),
        },
        "cache": {**cache, "hit_rate": progress.run.hit_rate(world)},
        "val": validations[-1],
        "val_by_epoch": validations,
        "test": test,
        **report.resource_figures(progress.timed.reading, trainer.device, world),
    }
