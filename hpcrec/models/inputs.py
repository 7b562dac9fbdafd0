"""What a click model is told at its start, and given in each batch.

Both are read by attribute and built by keyword, so a later release can add fields.
"""

from dataclasses import dataclass

import torch


@dataclass(frozen=True, kw_only=True)
class Features:
    """The first argument of a click model's constructor."""

    dense: int  # How many numeric features there are.
    names: tuple[str, ...]  # The categorical columns, in the order of `Inputs.embeddings`.
    embedding_dim: int


@dataclass(kw_only=True, slots=True)
class Inputs:
    """The argument of a click model's `forward`, which returns [batch] logits."""

    dense: torch.Tensor  # [batch, features.dense]
    embeddings: torch.Tensor  # [batch, len(features.names), features.embedding_dim]
