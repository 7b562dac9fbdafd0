"""When a run has trained enough, and which of its steps was best. Its validations decide both."""

from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Literal

from hpcrec.training.config import RunConfig
from hpcrec.training.task import Metrics

Ending = Literal["target_auroc", "early_stopping", "max_steps", "epochs"]
Validation = dict[str, Any]  # `step`, `epoch` and the figures.


@dataclass(frozen=True)
class Watch:
    """The figure that decides which step is best. Stored runs that name none have the default."""

    metric: str = "auroc"
    title: str = "AUROC"
    higher_is_better: bool = True
    first_epoch: int = 1  # Earlier validations do not count.
    label: str | None = None  # If the figure stands under that label.

    def figure(self, validation: Validation) -> Any:
        """None where it is undefined."""
        own = validation.get("labels", {}).get(self.label, {}) if self.label else validation
        return own.get(self.metric)

    def merit(self, validation: Validation) -> float:
        return float(self.figure(validation)) * (1 if self.higher_is_better else -1)


@dataclass
class Position:
    """How far a run has come, and its validations so far. Checkpoints store it."""

    epoch: int = 1
    step: int = 0  # Those done in this epoch. It ends with its validation.
    # Those that ended an epoch. None for an epoch that needed none.
    validations: list[Metrics | None] = field(default_factory=list)
    history: list[Validation] = field(default_factory=list)  # All of them.
    watch: Watch = Watch()

    @staticmethod
    def from_json(stored: dict[str, Any], steps: int) -> "Position":
        """`steps` counts over all epochs."""
        epoch, step, validations = stored["epoch"], stored["step"], list(stored["validations"])
        # Runs from before --eval-every have no history, as they validated only after each epoch.
        history = stored.get("history") or [
            {"step": (steps - step) // len(validations) * number, "epoch": number, **figures}
            for number, figures in enumerate(validations, 1)
            if figures
        ]
        return Position(epoch, step, validations, list(history), Watch(**stored.get("watch", {})))

    @property
    def validated_step(self) -> int:
        return self.history[-1]["step"] if self.history else 0

    def end_epoch(self, figures: Metrics | None) -> None:
        self.validations.append(figures)
        self.epoch, self.step = self.epoch + 1, 0

    def best(self) -> Validation | None:
        """The earliest among equals."""
        return max(self._defined(), key=self.watch.merit, default=None)

    def plateaus(self, eval_every: int) -> int:
        """How many validations were no better than the best before them.

        One that only --max-steps caused does not count, so that raising it changes no earlier step.
        """
        last = {one["epoch"]: one["step"] for one in self.history if one["epoch"] < self.epoch}
        merits = [
            self.watch.merit(one)
            for one in self._defined()
            if one["step"] == last.get(one["epoch"])
            or (eval_every and not one["step"] % eval_every)
        ]
        return len(merits) - len(set(accumulate(merits, max)))

    def ending(self, config: RunConfig, steps: int) -> Ending | None:
        """Why the run ends here, if it does. It ends only on a validation."""
        best = self.best()
        if best is not None and self.validated_step == steps:
            defined, patience = self._defined(), config.early_stopping_patience
            auroc, target = self.history[-1].get("auroc"), config.target_auroc
            if target is not None and auroc is not None and auroc >= target:
                return "target_auroc"
            if patience is not None and len(defined) - defined.index(best) > patience:
                return "early_stopping"
        if config.max_steps is not None and self.validated_step >= config.max_steps:
            return "max_steps"
        # Epochs without a step would never reach --max-steps.
        limit = config.epoch_limit if steps else config.epochs or 1
        return "epochs" if self.epoch > limit else None

    def _defined(self) -> list[Validation]:
        watched = (one for one in self.history if one.get("epoch", 1) >= self.watch.first_epoch)
        return [one for one in watched if self.watch.figure(one) is not None]


def figures_of(validation: Validation) -> Metrics:
    return {name: value for name, value in validation.items() if name not in ("step", "epoch")}
