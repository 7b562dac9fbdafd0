"""What a user's class must do, checked on a made-up batch before training and then in each call."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from hpcrec.errors import InputError
from hpcrec.models.code import users_errors
from hpcrec.models.inputs import Features, History, Inputs, inputs_of, tensors_of
from hpcrec.models.sessions.inputs import SequenceFeatures, SequenceInputs
from hpcrec.runtime.device import Device
from hpcrec.runtime.meter import Meter

_BATCH = 5
Call = Callable[[Any], Any]


class Contract(Protocol):
    """Between a task and its models."""

    data: str  # In words.
    scored_in: torch.dtype

    def __init__(self, features: Any) -> None: ...

    def example(self, batch: int, target: torch.device) -> torch.Tensor:
        """[batch, ...] made-up numbers, the same each time."""

    def inputs(self, example: torch.Tensor) -> Any: ...

    def call(self, forward: Call, inputs: Any, name: str) -> torch.Tensor:
        """Checks the result's shape, and makes it depend on the embedding rows."""

    def check(self, score: Callable[[torch.Tensor], torch.Tensor], target: torch.device) -> str:
        """What else is wrong with the function from an example to its [batch, ...] results."""


class ClickContract:
    """A click model maps `Inputs` to the logits of each sample."""

    data, scored_in = "click data", torch.float32

    def __init__(self, features: Features) -> None:
        self._features = features
        self._rows = [len(features.names), *(one.max_length for one in features.histories)]

    def example(self, batch: int, target: torch.device) -> torch.Tensor:
        own = self._features
        return _numbers(target, batch, own.dense + sum(self._rows) * own.embedding_dim)

    def inputs(self, example: torch.Tensor) -> Inputs:
        own = self._features
        rows = example[:, own.dense :].reshape(len(example), sum(self._rows), own.embedding_dim)
        pooled, *unpooled = (part.contiguous().clone() for part in rows.split(self._rows, 1))
        histories = []
        for part in unpooled:  # Of all lengths, the empty one first.
            lengths = torch.arange(len(part), device=part.device) % (part.shape[1] + 1)
            mask = History(embeddings=part, lengths=lengths).mask
            histories.append(History(embeddings=part * mask[..., None], lengths=lengths))
        dense = example[:, : own.dense].clone()
        return Inputs(dense=dense, embeddings=pooled, histories=tuple(histories))

    def call(self, forward: Call, inputs: Inputs, name: str) -> torch.Tensor:
        count, nothing = len(inputs.dense), inputs.embeddings[:0].sum()
        for history in inputs.histories:
            nothing = nothing + history.embeddings[:0].sum()
        labels = self._features.labels
        shape = [count, len(labels)] if len(labels) > 1 else [count]
        if not count:
            return nothing.expand(shape)
        if count == 1:  # Batch norm refuses a single sample, and squeeze() drops its dimension.
            twice = inputs_of(*(torch.cat([each, each]) for each in tensors_of(inputs)))
            return self.call(forward, twice, name)[:1]
        logits = forward(inputs)
        if len(labels) > 1 and _shape_of(logits) != shape:
            raise InputError(
                f"{name}.forward must return a logit for each of the labels {', '.join(labels)}, "
                f"with the shape [batch, {len(labels)}]. For a batch of {count} it returned "
                f"{_shown(logits)}. End it in a layer with len(features.labels) outputs."
            )
        if _shape_of(logits) != shape:
            fix = " Add .squeeze(1)." if _shape_of(logits) == [count, 1] else ""
            raise InputError(
                f"{name}.forward must return one logit for each sample, with the shape [batch]. "
                f"For a batch of {count} it returned {_shown(logits)}.{fix}"
            )
        return logits.float() + nothing

    def check(self, score: Callable[[torch.Tensor], torch.Tensor], target: torch.device) -> str:
        return ""


class SequenceContract:
    """An encoder maps `SequenceInputs` to a state for each token."""

    data, scored_in = "sessions", torch.float64

    def __init__(self, features: SequenceFeatures) -> None:
        self._features = features

    def example(self, batch: int, target: torch.device) -> torch.Tensor:
        return _numbers(target, batch, 2, self._features.width)

    def inputs(self, example: torch.Tensor) -> SequenceInputs:
        return SequenceInputs(
            packed=example.flatten(0, 1).clone(),
            features=self._features,
            host_lengths=np.full(len(example), 2),
            queries=np.arange(2 * len(example)),
            device=Device(example.device, Meter(), overlap=False),
        )

    def call(self, forward: Call, inputs: SequenceInputs, name: str) -> torch.Tensor:
        if not len(inputs.packed):
            return inputs.packed
        states, own = forward(inputs), self._features
        padded = [len(inputs.lengths), own.max_length, own.width]
        if _shape_of(states) not in (padded, [*inputs.packed.shape]):
            raise InputError(
                f"{name}.forward must return a state for each token, with the shape of "
                f"inputs.tokens, which was {padded}. It returned {_shown(states)}."
            )
        return inputs.of_queries(states) + inputs.packed[:0].sum()

    def check(self, score: Callable[[torch.Tensor], torch.Tensor], target: torch.device) -> str:
        example = self.example(_BATCH, target)
        other = torch.stack([example[:, 0], example[:, 1].flip(0)], 1)
        before, after = (score(one).view(example.shape)[:, 0] for one in (example, other))
        if self._features.causal and not _close(before, after):
            return (
                "lets a token see later ones, which are the answers in causal training. Mask "
                "them when features.causal is true, or give --objective masked."
            )
        return ""


CONTRACTS: dict[type, type[Contract]] = {
    Features: ClickContract,
    SequenceFeatures: SequenceContract,
}


class CheckedModel(nn.Module):
    """A user's module, whose tensors are stored under `model`."""

    def __init__(
        self, make: Callable[[], nn.Module], contract: Contract, name: str, target: torch.device
    ) -> None:
        super().__init__()
        self.model = make()
        self._make, self._contract, self._name = make, contract, name
        if any(map(nn.parameter.is_lazy, [*self.parameters(), *self.buffers()])):
            with torch.no_grad():
                self.eval()(contract.inputs(contract.example(_BATCH, target)))
        for own, parameter in self.model.named_parameters():
            if nn.parameter.is_lazy(parameter) or parameter.dtype != torch.float32:
                raise InputError(
                    f"the parameter {own} of {name} is not float32, or is lazy and never used. "
                    "Change it, or make it a buffer. --precision sets the format of the arithmetic."
                )
        if next(self.parameters(), None) is None:  # The dense optimizer needs one.
            self.placeholder = nn.Parameter(torch.zeros(1, device=target))

    def forward(self, inputs: Any) -> torch.Tensor:
        with users_errors(self._name):
            return self._contract.call(self.model, inputs, self._name)

    def try_out(self, target: torch.device) -> None:
        """On a second instance, so that no buffer or counter of this one changes."""
        contract = self._contract
        trial, example = CheckedModel(self._make, contract, self._name, target), contract.example

        def score(numbers: torch.Tensor) -> torch.Tensor:
            with torch.no_grad():
                return trial(contract.inputs(numbers.to(contract.scored_in))).reshape(_BATCH, -1)

        with users_errors(self._name):
            inputs = contract.inputs(example(_BATCH, target).requires_grad_())
            trial.train()(inputs).sum().backward()
        trial.eval().to(contract.scored_in)
        numbers = example(_BATCH, target)
        scores = score(numbers)
        if not _close(scores, score(numbers)):
            problem = (
                "gives other results each time, even in eval mode. Use nn.Dropout, or pass "
                "training=self.training to functional dropout."
            )
        elif not _close(scores[1:], score(torch.cat([1 - numbers[:1], numbers[1:]]))[1:]):
            problem = (
                "mixes the samples of a batch in eval mode, so scores would depend on the batch. "
                "The first dimension is the batch: look for a missing batch_first=True."
            )
        else:
            problem = contract.check(score, target)
        if problem:
            raise InputError(f"{self._name} {problem}")


def _numbers(target: torch.device, *shape: int) -> torch.Tensor:
    values = np.random.default_rng(0).random(shape, np.float32)
    return torch.from_numpy(values).to(target)


def _close(first: torch.Tensor, second: torch.Tensor) -> bool:
    return torch.allclose(first, second, rtol=1e-4, atol=1e-5, equal_nan=True)


def _shape_of(result: object) -> list[int] | None:
    is_floats = isinstance(result, torch.Tensor) and result.is_floating_point()
    return [*result.shape] if is_floats else None  # type: ignore[attr-defined]


def _shown(result: object) -> str:
    if isinstance(result, torch.Tensor):
        return f"the shape {[*result.shape]}, of {result.dtype}"
    return f"a {type(result).__name__}"
