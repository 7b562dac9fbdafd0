"""Takes a trainer's state into a checkpoint, and back. Everything here is collective."""

import time
from typing import Any

import torch

from hpcrec.checkpoints.manager import Checkpoint, CheckpointManager
from hpcrec.training.replica import refuse_other_weights
from hpcrec.training.state.fingerprint import RunFingerprint
from hpcrec.training.trainer import Trainer

_ASSUMED_BYTES_PER_SECOND = 100e6  # On each rank, until a save has been timed.


class Saver:
    def __init__(
        self, manager: CheckpointManager, trainer: Trainer, identity: RunFingerprint
    ) -> None:
        self._manager = manager
        self._trainer = trainer
        self._identity = identity
        self._last_seconds = 0.0
        self._last_bytes = 0

    def seconds_needed(self) -> float:
        """The last save's time, and as much again for the rows that have been added since."""
        size = self._trainer.engine.bytes_in_use()
        timed = self._last_seconds > 1  # Shorter ones show the disk's latency, not its speed.
        rate = self._last_bytes / self._last_seconds if timed else _ASSUMED_BYTES_PER_SECOND
        return self._last_seconds + max(0, size - self._last_bytes) / max(rate, 1)

    def save(self, state: dict[str, Any]) -> Checkpoint:
        trainer, started = self._trainer, time.monotonic()
        device = trainer.device
        tensors = {
            name: device.collect(device.download(tensor)).numpy()
            for name, tensor in _shared_tensors(trainer).items()
        } | trainer.task.replica.state()
        rows = trainer.engine.changed_rows()
        checkpoint = self._manager.save(trainer.steps, self._identity, state, tensors, rows)
        self._last_seconds = time.monotonic() - started
        self._last_bytes = trainer.engine.bytes_in_use()
        return checkpoint


def restore_tensors(checkpoint: Checkpoint, trainer: Trainer) -> None:
    stored = checkpoint.tensors()
    own = _shared_tensors(trainer)
    refuse_other_weights(own, stored)
    for name, tensor in own.items():
        if name in stored or not name.startswith("precision."):  # --precision may change.
            tensor.copy_(trainer.device.put(stored[name], tensor.dtype))
    trainer.task.replica.restore(stored)


def _shared_tensors(trainer: Trainer) -> dict[str, torch.Tensor]:
    """Those that are the same on every rank."""
    scaling = {f"precision.{name}": value for name, value in trainer.precision.state().items()}
    return trainer.dense.state() | scaling
