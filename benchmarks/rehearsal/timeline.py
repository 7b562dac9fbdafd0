"""What the times of a training job's lines say about its speed, its saves and its requeues."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from benchmarks.rehearsal.watching import Record

STEP = re.compile(r"epoch \d+ step (\d+)/")
SAVED = re.compile(r"Saved \S+_step_(\d+)\. Writing (\S+) MB took (\S+) s(?:.* pause of (\S+) s)?")
WARNED_EARLY = "The rehearsal has sent the warning early."
# A launch is warm after so many steps, in which its cache turns over more than once.
WARM_STEPS = 40


class Save(NamedTuple):
    step: int
    size: float  # Bytes.
    seconds: float
    pause: float | None  # None unless it was written in the background.
    ended: float  # When it was reported, with the older checkpoints removed.


class Stretch(NamedTuple):
    """The steps between two lines of one launch."""

    first: int
    last: int
    start: float
    end: float


@dataclass(frozen=True)
class Launch:
    start: float
    end: float
    first_step: int
    steps: list[tuple[int, float]]  # The logged ones, with their times.
    saves: list[Save]
    was_stopped: bool
    was_warned_early: bool

    def stretches(self, with_saves: bool) -> list[Stretch]:
        """Once it is warm."""
        warm = [(step, at) for step, at in self.steps if step >= self.first_step + WARM_STEPS]
        found = [Stretch(a, b, start, end) for (a, start), (b, end) in pairwise(warm)]
        return [one for one in found if with_saves or not any(_meet(one, s) for s in self.saves)]

    def step_seconds(self, near: int) -> float | None:
        """Of the usual step, among the nearest that no save disturbs."""
        nearest = sorted(self.stretches(False), key=lambda one: abs(one.first - near))[:30]
        return seconds_per_step(nearest)

    def start_seconds(self) -> float | None:
        """Until it is warm, less what its steps so far would usually take."""
        if (usual := self.step_seconds(self.first_step)) is None:
            return None
        warm = self.stretches(True)[0]
        return warm.start - self.start - (warm.first - self.first_step) * usual

    def stop_seconds(self) -> float | None:
        """From its last step to the end of the batch script."""
        last = self.saves[-1].step if self.was_stopped and self.saves else 0
        if not last or (usual := self.step_seconds(last)) is None:
            return None
        step, at = self.steps[-1]
        return self.end - at - (last - step) * usual

    def seconds_lost_to(self, save: Save) -> float | None:
        """Its pause, and the slowing of the steps beside it. None unless those saw its end."""
        beside = [one for one in self.stretches(True) if _meet(one, save)]
        usual = self.step_seconds(save.step)
        if not (usual and beside and beside[0].first <= save.step and beside[-1].end >= save.ended):
            return None
        return sum(one.end - one.start - (one.last - one.first) * usual for one in beside)


def seconds_per_step(stretches: list[Stretch]) -> float | None:
    steps = sum(one.last - one.first for one in stretches)
    return sum(one.end - one.start for one in stretches) / steps if steps else None


def launches_of(record: Record) -> list[Launch]:
    found, borders = [], [start for start, _ in record.launches[1:]] + [float("inf")]
    for (start, end), border in zip(record.launches, borders, strict=True):
        lines = [(at, line) for at, line in record.lines if start <= at < border]
        text = "\n".join(line for _, line in lines)
        resumed = re.search(r"Resuming after step (\d+)", text)
        steps = [(int(match[1]), at) for at, line in lines if (match := STEP.match(line))]
        if "over val set" in text:
            steps = steps[:-1]  # The line of a step that is validated comes only afterwards.
        saves = [_save(match, at) for at, line in lines if (match := SAVED.match(line))]
        first = int(resumed[1]) if resumed else 0
        found.append(
            Launch(start, end, first, steps, saves, "Stopped for" in text, WARNED_EARLY in text)
        )
    return found


def _save(match: re.Match[str], at: float) -> Save:
    size, pause = 1e6 * float(match[2].replace(",", "")), match[4] and float(match[4])
    return Save(int(match[1]), size, float(match[3]), pause, at)


def _meet(stretch: Stretch, save: Save) -> bool:
    return stretch.last > save.step and stretch.start < save.ended
