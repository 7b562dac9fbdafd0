"""The loss of click models."""

import torch

from hpcrec.models.layers.fusion import triton_is_on


def click_loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """The cross entropy, summed over [batch] in float32."""
    logits = logits.float()
    if triton_is_on() and logits.shape == labels.shape:  # Otherwise torch says what is wrong.
        from hpcrec.models.layers.triton_loss import TritonClickLoss

        return TritonClickLoss.apply(logits, labels)
    return torch.nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum")
