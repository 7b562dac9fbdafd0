"""Gives a taped DLRM its samples."""

import torch

from hpcrec.arrays import Array
from hpcrec.jit import kernel
from hpcrec.jit.prefetch import AHEAD, prefetch
from hpcrec.models.dlrm.model import Dlrm
from hpcrec.models.dlrm.taped_step import TapedStep
from hpcrec.runtime.device import Device


class TapedClicks:
    """A `DirectStep`. It tapes the step again whenever the number of samples changes."""

    def __init__(self, model: Dlrm, device: Device) -> None:
        self._model, self._device = model, device
        self._numbers = torch.empty(0)  # The samples' numeric features, and then their labels.
        self._step: TapedStep | None = None

    def __call__(
        self, samples: Array, rows: torch.Tensor, share: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        dense, labels = samples["dense"], samples["label"]
        shape = len(samples), dense.shape[1] + 1
        if self._step is None or shape != self._numbers.shape:
            self._step = None  # Its memory serves the next one.
            self._numbers = rows.new_empty(shape)
            numbers, wanted = self._numbers.view(-1).split([dense.size, labels.size])
            gradients = {p: p.grad for p in self._model.parameters() if p.grad is not None}
            self._step = TapedStep(self._model, gradients, numbers.view(dense.shape), wanted)
        staged = self._device.stage(*shape)
        _stage(dense, labels, staged.numpy().reshape(-1))
        self._device.upload(staged, into=self._numbers)
        return self._step(rows, share)


@kernel
def _stage(dense: Array, labels: Array, numbers: Array) -> None:
    """One pass over the samples, and one buffer, so that both cross in one copy."""
    samples, features = dense.shape
    rows, last = numbers[: dense.size].reshape(samples, features), numbers[dense.size :]
    for sample in range(samples):
        prefetch(labels, sample + AHEAD)
        last[sample] = labels[sample]
        for feature in range(features):
            rows[sample, feature] = dense[sample, feature]
