"""When training pauses, to save or to stop. The ranks agree on it before they read each batch."""

import enum
import math
import os
import time
from collections.abc import Callable, Iterator

from hpcrec import _STARTED_AT
from hpcrec.batch import Batch
from hpcrec.comm.world import World
from hpcrec.runtime.durations import seconds_in
from hpcrec.runtime.signals import asked_to_stop
from hpcrec.training.config import CheckpointConfig

_SPARE_SECONDS = 5  # To end the job and requeue it.
_SAVE_SAFETY_FACTOR = 2


class Pause(enum.IntEnum):
    """In rising order of urgency."""

    NONE = 0
    SAVE = 1
    TIME_LIMIT = 2
    SIGNAL = 3
    MEMORY = 4


class StopCoordinator:
    """Turns signals, time limits and checkpoint intervals into pauses of all ranks."""

    def __init__(
        self,
        config: CheckpointConfig,
        lookahead: int,
        save_seconds: Callable[[], float],
        memory_is_full: Callable[[], bool],
        world: World,
        unsaved_seconds: Callable[[], float] = lambda: 0,
        burst: int = 1,
    ) -> None:
        """The pipeline takes `burst` batches in a row."""
        self.reason = Pause.NONE
        self._config = config
        self._in_flight, self._burst = lookahead + burst, burst
        self._save_seconds = save_seconds
        self._memory_is_full = memory_is_full
        self._world = world
        self._deadline = _deadline(config)
        self._unsaved_seconds = unsaved_seconds
        self._batches = 0  # In this launch.
        self._pace = 0.0  # Seconds per batch.

    @property
    def stops(self) -> bool:
        return self.reason > Pause.SAVE

    def due_now(self) -> Pause:
        """Collective. A single step between validations has no other place to pause."""
        self.reason = Pause(self._world.largest(self._due(saving=True)))
        return self.reason

    def stops_at_this_save(self) -> bool:
        """Collective. Without time for another save after it, this one had better be the last."""
        if self._world.largest(not self._has_time_for(saves=2)):
            self.reason = Pause.TIME_LIMIT
        return self.stops

    def until_pause(self, batches: Iterator[Batch], saving: bool) -> Iterator[Batch]:
        """Collective. Ends early for `reason`, and leaves the other batches in `batches`."""
        self.reason, count, untimed, started = Pause.NONE, 0, 0, time.time()
        while True:
            # Batches that fill the pipeline take no time, and the first steps compile kernels.
            if count % self._burst == 0:
                if count <= self._in_flight + 1:
                    untimed, started = count, time.time()
                else:
                    self._pace = (time.time() - started) / (count - untimed)
            # Every launch, and every stretch between two saves, gets somewhere.
            wanted = self._due(saving and count > 0) if self._batches else Pause.NONE
            self.reason = Pause(self._world.largest(Pause.SIGNAL if asked_to_stop() else wanted))
            if self.reason or (batch := next(batches, None)) is None:
                return
            count, self._batches = count + 1, self._batches + 1
            yield batch

    def _due(self, saving: bool) -> Pause:
        if self._memory_is_full():
            return Pause.MEMORY
        if not self._has_time_for(saves=1):
            return Pause.TIME_LIMIT
        return Pause.SAVE if saving and self._overdue() else Pause.NONE

    def _has_time_for(self, saves: int) -> bool:
        draining = self._in_flight * self._pace
        needed = draining + saves * _SAVE_SAFETY_FACTOR * self._save_seconds() + _SPARE_SECONDS
        return time.time() + needed < self._deadline

    def _overdue(self) -> bool:
        return self._unsaved_seconds() >= (60 * self._config.checkpoint_minutes or math.inf)


def _deadline(config: CheckpointConfig) -> float:
    slurms = os.environ.get("SLURM_JOB_END_TIME", "")
    if config.time_limit is None:
        return int(slurms) if slurms.isdigit() and int(slurms) else math.inf
    launched = os.environ.get("HPCREC_LAUNCHED_AT", "")  # From slurm/job.sh.
    start = min(int(launched), _STARTED_AT) if launched.isdigit() else _STARTED_AT
    return start + (seconds_in(config.time_limit) or math.inf)
