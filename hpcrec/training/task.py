"""What the training loop needs of a task."""

from collections.abc import Callable
from typing import Any, Protocol

import torch

from hpcrec.arrays import Array
from hpcrec.training.replica import Replica

Metrics = dict[str, Any]  # In JSON's types.
Scores = Callable[[], Array]  # Waits for the device, and gives one record for each sample.


class Evaluation(Protocol):
    """Collective. Each rank sums up its own scores, and the sums are merged at the end."""

    def add(self, scores: Array, global_size: int) -> None:
        """This rank's share of the next batch, which has so many samples on all ranks."""

    def finish(self) -> Metrics:
        """The same on all ranks."""


class Task(Protocol):
    """A model with its loss. It names a batch's keys, and the loop looks their rows up."""

    model: torch.nn.Module
    replica: Replica
    width: int  # Of the embedding rows.

    def describe(self) -> str: ...

    def keys(self, samples: Array) -> Array:
        """The keys to look up. `embedded` below has one row for each."""

    def begin_step(self, step: int) -> None:
        """Comes once before each training step's forward passes."""

    def loss(self, samples: Array, embedded: torch.Tensor) -> torch.Tensor:
        """Summed over the samples, of which there may be none."""

    def score(self, samples: Array, embedded: torch.Tensor) -> Scores:
        """Starts the work. The loop reads the scores once it has started the next batch."""
