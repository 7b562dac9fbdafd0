"""What the training loop needs of a task."""

from typing import Any, Protocol

import torch

from hpcrec.arrays import Array

Figures = dict[str, Any]  # In JSON's types.


class Evaluation(Protocol):
    """Runs on rank 0, and gets every sample's scores once, in row order."""

    def add(self, scores: Array) -> None: ...

    def finish(self) -> Figures: ...


class Task(Protocol):
    model: torch.nn.Module
    width: int  # Of the embedding rows.

    def describe(self) -> str: ...

    def keys(self, samples: Array) -> Array:
        """The keys to look up. `embedded` below has one row for each."""

    def loss(self, samples: Array, embedded: torch.Tensor) -> torch.Tensor:
        """Summed over the samples, of which there may be none."""

    def score(self, samples: Array, embedded: torch.Tensor) -> Array:
        """One record for each sample."""
