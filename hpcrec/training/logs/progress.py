"""Keeps the figures of training, and shows them as it goes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hpcrec.comm.world import World
from hpcrec.runtime.meter import Load, MeterReading
from hpcrec.training.logs.console import Console
from hpcrec.training.state.run_folder import RunFolder
from hpcrec.training.task import Metrics

UNTIMED_STEPS = 10  # They compile kernels and fill the pipeline.


class Step(NamedTuple):
    number: int
    samples: int  # On all ranks.
    loss: float
    reading: MeterReading  # This rank's.


@dataclass
class Totals:
    steps: int = 0
    samples: int = 0
    loss_sum: float = 0.0
    reading: MeterReading = field(default_factory=MeterReading)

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

    def state(self, world: World) -> dict[str, Any]:
        """Collective. What does not depend on the rank count."""
        loads = world.allgather(self.reading.load)
        return {
            "steps": self.steps,
            "samples": self.samples,
            "loss_sum": self.loss_sum,
            "seconds": sum(self.reading.seconds.values()),
            "keys": sum(load["keys"] for load in loads),
            "misses": sum(load["misses"] for load in loads),
        }

    @staticmethod
    def from_json(state: dict[str, Any], world: World) -> "Totals":
        totals = Totals(state["steps"], state["samples"], state["loss_sum"])
        totals.reading.seconds["other"] = state["seconds"]
        if world.is_root:
            totals.reading.load.update({"keys": state["keys"], "misses": state["misses"]})
        return totals


def _hit_rate(loads: list[dict[Load, int]]) -> float | None:
    keys = sum(load["keys"] for load in loads)
    return 1 - sum(load["misses"] for load in loads) / keys if keys else None


class Progress:
    def __init__(
        self,
        total_steps: int,
        log_every: int,
        rates: Callable[[int], dict[str, float]],
        console: Console,
        folder: RunFolder,
        world: World,
    ) -> None:
        self.run = Totals()
        self.epoch = Totals()
        self._recent = Totals()
        self._launched = Totals()
        self._timed = Totals()
        self._earlier_speed: float | None = None
        self._total_steps = total_steps
        self._log_every = log_every
        self._rates = rates
        self._console = console
        self._folder = folder
        self._world = world

    @property
    def timed(self) -> Totals:
        """Of this launch."""
        return self._timed if self._timed.steps else self._launched

    @property
    def samples_per_second(self) -> float | None:
        return self.timed.samples_per_second or self._earlier_speed

    @property
    def logged_steps(self) -> int:
        return self.run.steps - self._recent.steps

    def start_epoch(self) -> None:
        self.epoch = Totals()

    def follow(self, epoch: int, steps: Iterator[Step], next_validation: int) -> None:
        """Collective."""
        for step in steps:
            timed = [self._timed] if self._launched.steps >= UNTIMED_STEPS else []
            for totals in (self.run, self.epoch, self._recent, self._launched, *timed):
                totals.add(step)
            if self._console.has_bar:
                # Rank 0's own hit rate, which saves a collective on every step.
                text = self._describe(epoch, self._recent, _hit_rate([self._recent.reading.load]))
                self._console.bar(step.number / self._total_steps, text)
            if step.number % self._log_every == 0 and step.number != next_validation:
                self._log(epoch)

    def validated(self, epoch: int, figures: Metrics) -> None:
        """Collective. A step that is validated is always logged, on one line with its figures."""
        if self._recent.steps:
            self._log(epoch, val=figures)

    def state(self) -> dict[str, Any]:
        """Collective."""
        totals = {"run": self.run, "epoch": self.epoch, "recent": self._recent}
        speed = {"samples_per_second": self.samples_per_second}
        return {name: one.state(self._world) for name, one in totals.items()} | speed

    def restore(self, state: dict[str, Any]) -> None:
        self.run, self.epoch, self._recent = (
            Totals.from_json(state[name], self._world) for name in ("run", "epoch", "recent")
        )
        self._earlier_speed = state["samples_per_second"]

    def _log(self, epoch: int, **more: Metrics) -> None:
        recent, self._recent = self._recent, Totals()
        hit_rate = recent.hit_rate(self._world)
        self._console.log(self._describe(epoch, recent, hit_rate))
        self._folder.log(
            {
                "step": self.run.steps,
                "epoch": epoch,
                "loss": recent.loss,
                "samples_per_second": recent.samples_per_second,
                "hit_rate": hit_rate,
                **self._rates(self.run.steps),
                **more,
            }
        )

    def _describe(self, epoch: int, recent: Totals, hit_rate: float | None) -> str:
        hits = "" if hit_rate is None else f" hit rate {hit_rate:.1%}"
        return (
            f"epoch {epoch} step {self.run.steps}/{self._total_steps} loss {recent.loss:.4f} "
            f"{recent.samples_per_second:,.0f} samples/s{hits}"
        )
