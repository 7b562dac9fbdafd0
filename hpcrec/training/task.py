"""What the training loop needs of a task."""

from collections.abc import Callable
from typing import Any, Protocol

import torch

from hpcrec.arrays import Array
from hpcrec.embedding.keys import Keys
from hpcrec.training.replica import Replica

Metrics = dict[str, Any]  # In JSON's types.
Scores = Callable[[], Array]  # Waits for the device, and gives one record for each sample.
# Takes at least one sample, their rows and a factor. It adds that share of the summed loss's
# gradient to the model's, and gives the loss and the rows' share, which its next call overwrites.
DirectStep = Callable[[Array, torch.Tensor, torch.Tensor], tuple[torch.Tensor, torch.Tensor]]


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

    def keys(self, samples: Array) -> Keys:
        """The keys to look up. `embedded` below has one row for each."""

    def begin_step(self, step: int) -> None:
        """Comes once before each training step's forward passes."""

    def loss(self, samples: Array, embedded: torch.Tensor) -> torch.Tensor:
        """Summed over the samples, of which there may be none."""

    def direct_step(self) -> DirectStep | None:
        """A quicker way to what `loss` and autograd give, if there is one. For one pass."""

    def score(self, samples: Array, embedded: torch.Tensor) -> Scores:
        """Starts the work. The loop reads the scores once it has started the next batch."""
