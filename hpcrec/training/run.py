"""`train`: builds the parts, runs the epochs, scores the test rows and writes the summary."""

from pathlib import Path

import torch

from hpcrec import __version__
from hpcrec.comm.allreduce import Allreduce, open_allreduce
from hpcrec.comm.world import World
from hpcrec.data.dataset import Dataset, open_dataset
from hpcrec.data.reader import Reader
from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.engine import EmbeddingEngine
from hpcrec.embedding.keys import pack_keys
from hpcrec.errors import InputError
from hpcrec.tasks.click import ClickTask
from hpcrec.training import machine, report
from hpcrec.training.config import TrainConfig
from hpcrec.training.console import Console
from hpcrec.training.dense import DenseOptimizer
from hpcrec.training.progress import Progress
from hpcrec.training.recipe import format_recipe
from hpcrec.training.run_folder import RunFolder, open_run_folder
from hpcrec.training.trainer import Trainer

_SUMMARY_VERSION = 1


def train(config: TrainConfig, out: Path | None, overwrite: bool, world: World) -> None:
    machine.keep_freed_memory()
    dataset = open_dataset(config.dataset, config.reader, config.run.seed, world)
    if not dataset.splits["train"].group_rows.sum() and config.reader.limit_train_batches != 0:
        raise InputError(f"{config.dataset.dataset_dir} has no training rows. Check its files.")
    with open_run_folder(out, overwrite, world) as folder:
        _run(config, dataset, folder, world)


def _run(config: TrainConfig, dataset: Dataset, folder: RunFolder, world: World) -> None:
    run, console = config.run, Console(world.is_root)
    threads, device = machine.size_thread_pool(world), machine.choose_device(run.device, world)
    readers = {
        split: Reader(source, split, config.reader, run.seed, world)
        for split, source in dataset.splits.items()
    }
    allreduce = open_allreduce(run.dense_backend, world, console.say)
    trainer = _build_trainer(config, dataset, allreduce, device, world)

    folder.start(format_recipe(config.pinned(world.size)))
    console.say(
        f"Run: {folder.path}, ranks: {world.size}, device: {device.type}, threads: {threads}, "
        f"dense backend: {allreduce.name}"
    )
    console.say("\n".join(report.opening_lines(config, dataset.schema, trainer.task, readers)))

    progress = Progress(run.epochs * readers["train"].steps, run.log_every, console, folder, world)
    validations = []
    try:
        for epoch in range(1, run.epochs + 1):
            progress.follow(epoch, trainer.train(readers["train"].batches(epoch)))
            validations.append(trainer.evaluate(readers["validation"].batches()))
            console.say("\n".join(report.result_lines(trainer.task, "val", validations[-1])))
    finally:
        console.clear()
    with folder.predictions(run.save_predictions) as path:
        test = trainer.evaluate(readers["test"].batches(), path)
    cache = report.cache_figures(trainer.engine, world)
    if cache["borrowed"]:
        console.say(report.borrowing_notice(cache, dataset.schema))
    console.say("\n".join(report.result_lines(trainer.task, "test", test)))

    summary = {
        "format_version": _SUMMARY_VERSION,
        "hpcrec_version": __version__,
        "dataset_name": config.dataset.dataset_name,
        "ranks": world.size,
        "device": device.type,
        "dense_backend": allreduce.name,
        "peak_memory_bytes": sum(world.allgather(machine.peak_memory_bytes())),
        "train": {
            "steps": progress.run.steps,
            "samples": progress.run.samples,
            "loss": progress.epoch.loss,
            "samples_per_second": progress.samples_per_second,
            "rows_decoded": world.allgather(readers["train"].rows_decoded),
        },
        "cache": {**cache, "hit_rate": progress.run.hit_rate(world)},
        "val": validations[-1],
        "val_by_epoch": validations,
        "test": test,
    }
    folder.finish(summary)


def _build_trainer(
    config: TrainConfig, dataset: Dataset, allreduce: Allreduce, device: torch.device, world: World
) -> Trainer:
    optimizer, cache, sizes = config.optimizer, config.cache, dataset.schema.table_sizes
    torch.manual_seed(config.run.seed)  # The same on every rank, and so are the dense layers.
    task = ClickTask(dataset.schema, config.model, device, config.run.pin_memory)
    layout = RowLayout(task.width, optimizer.kind)
    engine = EmbeddingEngine(sizes, layout, cache, config.run.seed, world, device)
    if not cache.no_cache and (cache.warmup_ratio or cache.eviction == "dataset"):
        tables, ids, counts = dataset.most_frequent(cache.total_slots(sum(sizes)))
        engine.warm_up(pack_keys(tables, ids), counts)
    dense = DenseOptimizer(task.model, optimizer.kind, optimizer.rate, allreduce)
    global_batch = config.reader.global_batch(world.size)
    return Trainer(task, engine, dense, optimizer.rate, global_batch, cache.lookahead, world)
