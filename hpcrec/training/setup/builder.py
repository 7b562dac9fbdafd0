"""Builds a rank's trainer from the settings. Everything here is collective."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hpcrec.checkpoints.manager import Checkpoint
from hpcrec.comm.world import World
from hpcrec.errors import JobError
from hpcrec.runtime.device import Device
from hpcrec.training.config import DeviceConfig, TrainConfig
from hpcrec.training.optim.dense import DenseOptimizer
from hpcrec.training.optim.precision import choose_precision
from hpcrec.training.optim.update import Update
from hpcrec.training.setup import machine
from hpcrec.training.setup.channels import open_channels
from hpcrec.training.setup.determinism import deterministic
from hpcrec.training.setup.fusing import fused_layers
from hpcrec.training.state.saving import restore_tensors
from hpcrec.training.trainer import Trainer
from hpcrec.training.training_plan import Setup, Start, TrainingPlan


@contextmanager
def open_trainer(
    config: TrainConfig, plan: TrainingPlan, start: Start, world: World
) -> Iterator[tuple[Trainer, Setup]]:
    """Also gives the choices that were made, under their names in the summary."""
    try:
        device = _open_device(config.device, world)
        with (
            deterministic(not device.is_host and not config.device.nondeterministic),
            _open_trainer(config, plan, start, world, device) as (trainer, setup),
        ):
            if isinstance(start, Checkpoint):
                restore_tensors(start, trainer)
            elif start is not None:
                start.put_into(trainer)
            yield trainer, setup
    except torch.OutOfMemoryError as error:
        fraction = config.device.memory_fraction
        more = "" if fraction is None else f", or raise --memory-fraction from {fraction:g}"
        raise JobError(
            f"the GPU is out of memory. Lower the batch size or --cache-ratio{more}."
        ) from error


@contextmanager
def _open_trainer(
    config: TrainConfig, plan: TrainingPlan, start: Start, world: World, device: Device
) -> Iterator[tuple[Trainer, Setup]]:
    optimizer = config.optimizer
    allreduce, transport = open_channels(config.device, world, device)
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
    with (
        plan.open_task(start, transport, device) as (task, engine, chosen),
        fused_layers(task, engine.kernels, config.device.kernels, precision, world),
    ):
        dense = DenseOptimizer(
            task.model, optimizer, allreduce, engine.replicated_floats, config.model.is_users
        )
        machine.return_freed_memory()
        machine.keep_freed_memory()  # Only now, or start-up's large arrays would swell the heap.
        batch = config.step_batch(world.size)
        lookahead = 0 if config.device.no_overlap else config.cache.lookahead
        update = Update(optimizer, plan.rate_factor, dense, engine, precision, world, device)
        trainer = Trainer(task, engine, dense, precision, update, batch, lookahead, world, device)
        yield trainer, choices | chosen


def _open_device(config: DeviceConfig, world: World) -> Device:
    target = machine.choose_device(config.device, world)
    device = Device(
        target, world.meter, config.buffer_size or sys.maxsize, overlap=not config.no_overlap
    )
    if config.memory_fraction is not None:
        device.limit_memory(config.memory_fraction)
    return device
