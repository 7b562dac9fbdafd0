"""Takes a trainer's state into a checkpoint, and back. Everything here is collective."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from hpcrec.arrays import Array
from hpcrec.checkpoints.manager import Checkpoint, CheckpointManager, Rows
from hpcrec.comm.background import BackgroundJob, background_world
from hpcrec.training.replica import refuse_other_weights
from hpcrec.training.state.fingerprint import RunFingerprint
from hpcrec.training.trainer import Trainer

_ASSUMED_BYTES_PER_SECOND = 100e6  # On each rank, until a save has been timed.


class Saver:
    """Writes one checkpoint at a time, at once or on a thread while training goes on."""

    def __init__(
        self,
        manager: CheckpointManager,
        trainer: Trainer,
        identity: RunFingerprint,
        check_lock: Callable[[], None],
        report: Callable[[str], None],
    ) -> None:
        self._manager, self._trainer, self._identity = manager, trainer, identity
        self._check_lock, self._report = check_lock, report
        self._background: CheckpointManager | None = None
        self._job: BackgroundJob | None = None
        self._started_at = self._ended_at = time.monotonic()
        self._last = 0.0, 0  # The seconds and bytes of the last save.

    @contextmanager
    def writing_in_background(self) -> Iterator[None]:
        """Only in here can `save` return early."""
        with background_world(self._trainer.world) as world:
            self._background = self._manager.for_background(world) if world else None
            try:
                yield
                self.finish()
            finally:
                self._background = None
                if self._job:
                    self._job.abandon()

    def seconds_needed(self) -> float:
        """The last save's time, and as much again for the rows that have been added since.

        Any thread may ask. The rest of a save that is under way comes on top.
        """
        size, (last_seconds, last_bytes) = self._trainer.engine.bytes_in_use(), self._last
        timed = last_seconds > 1  # Shorter ones show the disk's latency, not its speed.
        rate = last_bytes / last_seconds if timed else _ASSUMED_BYTES_PER_SECOND
        needed = last_seconds + max(0, size - last_bytes) / max(rate, 1)
        rest = max(0, needed - (time.monotonic() - self._started_at)) if self._is_writing() else 0
        return needed + rest

    def seconds_since_last(self) -> float:
        """Any thread may ask. A failed save counts as long ago, so that the next one reports it."""
        if (job := self._job) and job.failure:
            return float("inf")
        return 0 if self._is_writing() else time.monotonic() - self._ended_at

    def skip(self) -> None:
        """In place of a save that would hold nothing new."""
        self._ended_at = time.monotonic()

    def save(
        self, state: dict[str, Any], keep: int, spared_step: int | None, in_background: bool
    ) -> None:
        """Afterwards it removes the checkpoints that are no longer to be kept."""
        asked_at = time.monotonic()
        self.finish()
        self._check_lock()
        trainer, self._started_at = self._trainer, time.monotonic()
        step, size, tensors = trainer.steps, trainer.engine.bytes_in_use(), _tensors(trainer)
        background = self._background if in_background else None

        def write(manager: CheckpointManager, rows: Rows, pause: float | None = None) -> None:
            saved = manager.save(step, self._identity, state, tensors, rows, self._check_lock)
            self._last = (seconds := time.monotonic() - self._started_at), size
            manager.tidy(keep, spared_step)
            self._ended_at = time.monotonic()
            files = [saved.manifest.tensors, *saved.manifest.rows]
            paused = "" if pause is None else f", after a pause of {pause:.3f} s"
            self._report(
                f"Saved {saved.folder}. Writing {sum(file.size for file in files) / 1e6:,.1f} MB "
                f"took {seconds:.2f} s{paused}."
            )

        if not (background and (snapshot := trainer.engine.snapshot())):
            write(self._manager, trainer.engine.changed_rows())
            return
        pause = time.monotonic() - asked_at

        def work() -> None:
            trainer.device.enter_thread()
            write(background, snapshot, pause)

        self._job = BackgroundJob("checkpoint", work, snapshot.close, background.world)

    def finish(self) -> None:
        """Waits for a save that is under way, and raises its failure."""
        if self._job:
            self._job.result(self._trainer.world.meter.beat)
            self._job = None

    def _is_writing(self) -> bool:
        return (job := self._job) is not None and job.is_running


def _tensors(trainer: Trainer) -> dict[str, Array]:
    """Copies, and complete only on rank 0."""
    device = trainer.device
    shared = _shared_tensors(trainer) if trainer.world.is_root else {}
    downloads = {name: device.download(tensor) for name, tensor in shared.items()}
    tensors = {name: device.collect(one).numpy() for name, one in downloads.items()}
    if device.is_host:
        tensors = {name: values.copy() for name, values in tensors.items()}
    return tensors | trainer.task.replica.state()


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
