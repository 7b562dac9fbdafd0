"""What a click model is told at its start, and given in each batch.

All are read by attribute and built by keyword, so a later release can add fields.
"""

from dataclasses import dataclass

import torch

from hpcrec.schema import LABEL


@dataclass(frozen=True, kw_only=True)
class HistoryFeature:
    """An ordered list of earlier values of another feature, whose table it shares."""

    name: str
    feature: int  # Its place in `Features.names`. `Inputs.embeddings` has it there, pooled.
    candidate: int  # The place of the feature whose table it shares.
    max_length: int


@dataclass(frozen=True, kw_only=True)
class Features:
    """The first argument of a click model's constructor."""

    dense: int  # How many numeric features there are.
    names: tuple[str, ...]  # The categorical columns, in the order of `Inputs.embeddings`.
    embedding_dim: int
    labels: tuple[str, ...] = (LABEL,)  # In the order of the logits.
    histories: tuple[HistoryFeature, ...] = ()  # In the order of `Inputs.histories`.


@dataclass(kw_only=True, slots=True)
class History:
    """One history of each sample, unpooled."""

    embeddings: torch.Tensor  # [batch, max_length, embedding_dim]: oldest first, then zeros.
    lengths: torch.Tensor  # [batch], int64. A history may be empty.

    @property
    def mask(self) -> torch.Tensor:
        """[batch, max_length], true where there is a value."""
        places = torch.arange(self.embeddings.shape[1], device=self.lengths.device)
        return places < self.lengths[:, None]


@dataclass(kw_only=True, slots=True)
class Inputs:
    """The argument of a click model's `forward`.

    That returns [batch] logits for one label, and [batch, labels] for several.
    """

    dense: torch.Tensor  # [batch, features.dense]
    embeddings: torch.Tensor  # [batch, len(features.names), features.embedding_dim]
    histories: tuple[History, ...] = ()


def tensors_of(inputs: Inputs) -> list[torch.Tensor]:
    """Each has a row for each sample. `inputs_of` is the inverse."""
    of_histories = (each for one in inputs.histories for each in (one.embeddings, one.lengths))
    return [inputs.dense, inputs.embeddings, *of_histories]


def inputs_of(dense: torch.Tensor, embeddings: torch.Tensor, *more: torch.Tensor) -> Inputs:
    pairs = zip(more[::2], more[1::2], strict=True)
    histories = tuple(History(embeddings=rows, lengths=lengths) for rows, lengths in pairs)
    return Inputs(dense=dense, embeddings=embeddings, histories=histories)
