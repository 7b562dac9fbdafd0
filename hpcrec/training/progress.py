"""Keeps the figures of training, and shows them as it goes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hpcrec.comm.world import World
from hpcrec.meter import Load, Reading
from hpcrec.training.console import Console
from hpcrec.training.run_folder import RunFolder

UNTIMED_STEPS = 10  # They compile kernels and fill the pipeline.


class Step(NamedTuple):
    number: int
    samples: int  # On all ranks.
    loss: float
    reading: Reading  # This rank's.


@dataclass
class Totals:
    steps: int = 0
    samples: int = 0
    loss_sum: float = 0.0
    reading: Reading = field(default_factory=Reading)

    def add(self, step: Step) -> None:
        self.steps += 1
        self.samples += step.samples
        self.loss_sum += step.loss * step.samples
        self.reading.add(step.reading)

    @property
    def loss(self) -> float | None:
        return self.loss_sum / self.samples if self.samples else None

    @property
    def samples_per_second(self) -> float | None:
        return self.samples / sum(self.reading.seconds.values()) if self.steps else None

    def hit_rate(self, world: World) -> float | None:
        """Collective."""
        return _hit_rate(world.allgather(self.reading.load))


def _hit_rate(loads: list[dict[Load, int]]) -> float | None:
    keys = sum(load["keys"] for load in loads)
    return 1 - sum(load["misses"] for load in loads) / keys if keys else None


class Progress:
    def __init__(
        self, total_steps: int, log_every: int, console: Console, folder: RunFolder, world: World
    ) -> None:
        self.run = Totals()
        self.epoch = Totals()
        self._timed = Totals()
        self._total_steps = total_steps
        self._log_every = log_every
        self._console = console
        self._folder = folder
        self._world = world

    @property
    def timed(self) -> Totals:
        return self._timed if self._timed.steps else self.run

    def follow(self, epoch: int, steps: Iterator[Step]) -> None:
        """Collective. Runs an epoch. Its last step is always logged."""
        self.epoch, recent = Totals(), Totals()
        for step in steps:
            timed = [self._timed] if step.number > UNTIMED_STEPS else []
            for totals in (self.run, self.epoch, recent, *timed):
                totals.add(step)
            # Rank 0's own hit rate, which saves a collective on every step.
            text = self._describe(epoch, recent, _hit_rate([recent.reading.load]) or 0)
            self._console.bar(step.number / self._total_steps, text)
            if step.number % self._log_every == 0:
                self._log(epoch, recent)
                recent = Totals()
        if recent.steps:
            self._log(epoch, recent)

    def _log(self, epoch: int, recent: Totals) -> None:
        hit_rate = recent.hit_rate(self._world)
        self._console.log(self._describe(epoch, recent, hit_rate or 0))
        self._folder.log(
            {
                "step": self.run.steps,
                "epoch": epoch,
                "loss": recent.loss,
                "samples_per_second": recent.samples_per_second,
                "hit_rate": hit_rate,
            }
        )

    def _describe(self, epoch: int, recent: Totals, hit_rate: float) -> str:
        return (
            f"epoch {epoch} step {self.run.steps}/{self._total_steps} loss {recent.loss:.4f} "
            f"{recent.samples_per_second:,.0f} samples/s hit rate {hit_rate:.1%}"
        )
