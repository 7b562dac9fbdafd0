"""Builds a rank's trainer from the settings. Everything here is collective."""

import dataclasses
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch

from hpcrec.checkpoints.shelf import Checkpoint
from hpcrec.comm.allreduce import Allreduce
from hpcrec.comm.horovod import Horovod, start_horovod
from hpcrec.comm.transport import RowTransport, check_cuda_aware
from hpcrec.comm.world import World
from hpcrec.data.dataset import Dataset
from hpcrec.data.reader import Reader
from hpcrec.device import Device
from hpcrec.errors import InputError, JobError
from hpcrec.tasks.click import ClickTask
from hpcrec.training import machine
from hpcrec.training.config import DeviceConfig, TrainConfig
from hpcrec.training.dense import DenseOptimizer
from hpcrec.training.fitting import check_fit
from hpcrec.training.precision import choose_precision
from hpcrec.training.saving import restore_tensors
from hpcrec.training.tables import open_tables
from hpcrec.training.trainer import Trainer
from hpcrec.training.update import Update

Say = Callable[[str], None]
Setup = dict[str, int | str]


@contextmanager
def open_trainer(
    config: TrainConfig, dataset: Dataset, start: Checkpoint | None, world: World, say: Say
) -> Iterator[tuple[Trainer, Setup]]:
    """Also gives the choices that were made, under their names in the summary."""
    try:
        with _open_trainer(config, dataset, start, world, say) as (trainer, setup):
            if start is not None:
                restore_tensors(start, trainer)
            yield trainer, setup
    except torch.OutOfMemoryError as error:
        fraction = config.device.memory_fraction
        more = "" if fraction is None else f", or raise --memory-fraction from {fraction:g}"
        raise JobError(
            f"the GPU is out of memory. Lower the batch size or --cache-ratio{more}."
        ) from error


def open_readers(config: TrainConfig, dataset: Dataset, world: World) -> dict[str, Reader]:
    reading = config.reader
    if config.device.no_overlap:
        reading = dataclasses.replace(reading, num_workers=0)
    whole_steps = dataclasses.replace(
        reading, batch_size=None, global_batch_size=config.step_batch(world.size)
    )
    seed = config.run.seed
    return {
        split: Reader(source, split, whole_steps if split == "train" else reading, seed, world)
        for split, source in dataset.splits.items()
    }


@contextmanager
def _open_trainer(
    config: TrainConfig, dataset: Dataset, start: Checkpoint | None, world: World, say: Say
) -> Iterator[tuple[Trainer, Setup]]:
    optimizer = config.optimizer
    device = _open_device(config.device, world)
    check_fit(config, dataset.schema, not device.is_host, world, say)
    allreduce, transport = _open_channels(config.device, world, device, say)
    precision = choose_precision(config.device.precision, device.target)
    choices: Setup = {
        "ranks": world.size,
        "threads": machine.size_thread_pool(world),
        "device": device.target.type,
        "dense_backend": allreduce.name,
        "row_transport": transport.name,
        "precision": precision.name,
    }

    torch.manual_seed(config.run.seed)  # The same on every rank, and so are the dense layers.
    task = ClickTask(dataset.schema, config.model, device, config.tables)
    dense = DenseOptimizer(task.model, optimizer, allreduce)

    with open_tables(config, dataset, start, transport, world, device, say) as (engine, chosen):
        machine.return_freed_memory()
        machine.keep_freed_memory()  # Only now, or start-up's large arrays would swell the heap.
        batch = config.step_batch(world.size)
        lookahead = 0 if config.device.no_overlap else config.cache.lookahead
        steps = config.run.most_steps(open_readers(config, dataset, world)["train"].steps)
        schedule = partial(config.schedule.factor, total_steps=steps)
        update = Update(optimizer, schedule, dense, engine, precision, world, device)
        trainer = Trainer(task, engine, dense, precision, update, batch, lookahead, world, device)
        yield trainer, choices | chosen


def _open_device(config: DeviceConfig, world: World) -> Device:
    target = machine.choose_device(config.device, world)
    device = Device(
        target, world.meter, config.buffer_size or sys.maxsize, overlap=not config.no_overlap
    )
    if config.memory_fraction is not None:
        device.limit_memory(config.memory_fraction)
    if config.cuda_aware_mpi and target.type == "cuda":
        check_cuda_aware()
    return device


def _open_channels(
    config: DeviceConfig, world: World, device: Device, say: Say
) -> tuple[Allreduce, RowTransport]:
    horovod = _horovod_if_wanted(config, world, device, say)
    for_dense = horovod if config.dense_backend != "mpi" else None
    for_rows = horovod if config.row_transport == "horovod" else None
    direct = for_rows.takes_device_tensors if for_rows else config.cuda_aware_mpi
    if for_rows and not direct and not device.is_host:
        say("Horovod has no NCCL here, or ranks share a GPU, so rows go through host memory.")
    # A CUDA-aware MPI can deadlock against NCCL in flight.
    overlap = not config.no_overlap and not (direct and for_rows is None)
    return (
        Allreduce(for_dense, world, device, overlap),
        RowTransport(for_rows, world, device, direct),
    )


def _horovod_if_wanted(
    config: DeviceConfig, world: World, device: Device, say: Say
) -> Horovod | None:
    if config.dense_backend == config.row_transport == "mpi":
        return None
    shared = machine.ranks_share_a_gpu(device.target, world)
    horovod = start_horovod(world, device.is_host, config.row_transport == "horovod", shared)
    if not isinstance(horovod, str):
        return horovod
    for flag in ("dense_backend", "row_transport"):
        if getattr(config, flag) == "horovod":
            other = f"--{flag.replace('_', '-')} mpi"
            raise InputError(f"{horovod}. Build it with `make install`, or use {other}.")
    say(f"{horovod}. Dense gradients go over mpi4py instead; `make install` builds Horovod.")
    return None
