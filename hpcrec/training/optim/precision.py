"""The dense layers' number format in training. Weights, rows and all sums stay in float32."""

from contextlib import AbstractContextManager, nullcontext

import torch

from hpcrec.training.config import PrecisionName

_LOW = {"bf16": torch.bfloat16, "fp16": torch.float16}
_FIRST_SCALE, _STEPS_PER_DOUBLING = 2.0**16, 2000


def choose_precision(name: PrecisionName, device: torch.device) -> "Precision":
    return (_ScaledPrecision if name == "fp16" else Precision)(name, device)


class Precision:
    """A step calls `scale`, backward, `spread_overflow`, the sum over ranks, and `unscale`."""

    checks_overflow = False

    def __init__(self, name: PrecisionName, device: torch.device) -> None:
        self.name = name
        self._device = device

    def begin_pass(self, training: bool) -> None:
        tf32 = training and self.name == "tf32" and self._device.type == "cuda"
        torch.set_float32_matmul_precision("high" if tf32 else "highest")

    def autocast(self) -> AbstractContextManager[object]:
        low = _LOW.get(self.name)
        return nullcontext() if low is None else torch.autocast(self._device.type, low)

    def scale(self, gradient: torch.Tensor) -> torch.Tensor:
        return gradient

    def spread_overflow(self, rows: torch.Tensor, dense: torch.Tensor) -> None:
        """Takes this rank's gradients."""

    def unscale(self, rows: torch.Tensor, dense: torch.Tensor) -> torch.Tensor | None:
        """Takes the gradients that are about to be applied. Returns whether they overflowed."""
        return None

    def skipped_steps(self) -> int:
        return 0

    def state(self) -> dict[str, torch.Tensor]:
        return {}


class _ScaledPrecision(Precision):
    """Dynamic loss scaling, decided on the device from the summed dense gradients.

    Those are the same on every rank, so the ranks agree with no message and no wait of their own.
    """

    checks_overflow = True

    def __init__(self, name: PrecisionName, device: torch.device) -> None:
        super().__init__(name, device)
        self._scale = torch.full((), _FIRST_SCALE, device=device)
        self._good_steps = torch.zeros((), dtype=torch.int64, device=device)
        self._skipped = torch.zeros((), dtype=torch.int64, device=device)

    def scale(self, gradient: torch.Tensor) -> torch.Tensor:
        return gradient * self._scale

    def spread_overflow(self, rows: torch.Tensor, dense: torch.Tensor) -> None:
        dense[:1].masked_fill_(~rows.isfinite().all(), torch.nan)

    def unscale(self, rows: torch.Tensor, dense: torch.Tensor) -> torch.Tensor:
        overflow = ~dense.isfinite().all()
        for gradients in (rows, dense):
            gradients.div_(self._scale).masked_fill_(overflow, 0)
        self._skipped += overflow
        self._good_steps.add_(1).masked_fill_(overflow, 0)
        due = self._good_steps == _STEPS_PER_DOUBLING
        self._good_steps.masked_fill_(due, 0)
        self._scale *= torch.where(overflow, 0.5, torch.where(due, 2.0, 1.0))
        return overflow

    def skipped_steps(self) -> int:
        return int(self._skipped)

    def state(self) -> dict[str, torch.Tensor]:
        return {"scale": self._scale, "good_steps": self._good_steps, "skipped": self._skipped}
