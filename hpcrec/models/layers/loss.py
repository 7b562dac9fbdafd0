"""The loss of click models."""

import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from hpcrec.models.layers.fusion import triton_is_on


def click_loss(
    logits: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor | None = None
) -> torch.Tensor:
    """The cross entropy, summed in float32 over [batch], or with weights over [batch, labels]."""
    logits = logits.float()
    # With other shapes, torch says what is wrong.
    if weights is None and triton_is_on() and logits.shape == labels.shape:
        from hpcrec.models.layers.triton_loss import TritonClickLoss

        return TritonClickLoss.apply(logits, labels)
    return binary_cross_entropy_with_logits(logits, labels, weights, reduction="sum")
