"""How the learning rates change with the step: a linear warm-up, then a polynomial decay."""

from dataclasses import dataclass
from typing import Any

from hpcrec.errors import InputError
from hpcrec.options import Options, option


@dataclass(frozen=True)
class ScheduleConfig(Options):
    """Schedule of both learning rates"""

    alternatives = (("lr_decay_steps", "lr_decay_to_end"),)

    lr_warmup_steps: int = option(0, "steps over which they rise from zero", at_least=0)
    lr_decay_start: int | None = option(
        None, "the last step at the full rates (default: the warm-up's last)", at_least=0
    )
    lr_decay_steps: int | None = option(
        None, "steps over which they then fall (default: they hold)", at_least=0
    )
    lr_decay_to_end: bool = option(False, "let them fall over all the steps that are left")
    lr_decay_power: float = option(2.0, "of that fall; 1 is linear", at_least=0.01, at_most=100)
    lr_end_factor: float = option(
        0.0, "share of the full rates at which the fall ends", at_least=0, at_most=1
    )
    lr_plateau_factor: float = option(
        1.0,
        "multiplies them after each validation that is no better than the best before it",
        at_least=1e-6,
        at_most=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.decays and self.decay_start < self.lr_warmup_steps:
            raise InputError(
                f"the decay starts at step {self.decay_start}, within the warm-up. Give an "
                f"--lr-decay-start of {self.lr_warmup_steps} or more."
            )

    @property
    def decays(self) -> bool:
        return bool(self.lr_decay_steps or self.lr_decay_to_end)

    @property
    def follows_plateaus(self) -> bool:
        return self.lr_plateau_factor < 1

    @property
    def decay_start(self) -> int:
        return self.lr_warmup_steps if self.lr_decay_start is None else self.lr_decay_start

    def decay_end(self, total_steps: int) -> int:
        if self.lr_decay_steps:
            return self.decay_start + self.lr_decay_steps
        return max(total_steps, self.decay_start) + 1  # So that the last step still moves.

    def factor(self, step: int, total_steps: int) -> float:
        """The share of the full rates that a step takes. The first step is 1."""
        if step < self.lr_warmup_steps:
            return step / self.lr_warmup_steps
        if step <= self.decay_start or not self.decays:
            return 1.0
        end = self.decay_end(total_steps)
        left = max(0, end - step) / (end - self.decay_start)
        return max(self.lr_end_factor, float(left**self.lr_decay_power))

    def identity(self) -> dict[str, Any]:
        settings = vars(self) | {"lr_decay_steps": self.lr_decay_steps or 0}
        if self.decays:
            return settings | {"lr_decay_start": self.decay_start}
        shape = ("lr_decay_start", "lr_decay_power", "lr_end_factor")
        return {name: value for name, value in settings.items() if name not in shape}
