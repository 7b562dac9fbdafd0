"""The training and scoring passes, for any task."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from hpcrec.arrays import Array
from hpcrec.batch import Batch
from hpcrec.comm.world import World
from hpcrec.embedding.engine import EmbeddingEngine, Lookup
from hpcrec.embedding.keys import Keys, packed
from hpcrec.errors import JobError
from hpcrec.runtime.device import Device, Download
from hpcrec.runtime.meter import MeterReading
from hpcrec.training.logs.progress import Step
from hpcrec.training.optim.dense import DenseOptimizer
from hpcrec.training.optim.precision import Precision
from hpcrec.training.optim.update import Update
from hpcrec.training.pipeline import Pipeline
from hpcrec.training.setup.machine import return_freed_memory
from hpcrec.training.task import DirectStep, Evaluation, Metrics, Scores, Task

_SECONDS_BETWEEN_TRIMS = 30
_LONGEST_BURST = 4


@dataclass
class Trainer:
    """Runs a task's steps on the embedding engine and the dense optimizer."""

    task: Task
    engine: EmbeddingEngine
    dense: DenseOptimizer
    precision: Precision
    update: Update
    global_batch: int  # Of a whole step.
    lookahead: int
    world: World
    device: Device
    steps: int = 0
    _step_in_hand: int = 0  # Its number. On a device, `steps` follows late.
    _direct: DirectStep | None = None  # Only within a pass, since it holds a step's memory.
    _trimmed_at: float = field(default_factory=time.monotonic)

    def train(self, batches: Iterator[Batch]) -> Iterator[Step]:
        self.task.model.train()
        self.precision.begin_pass(training=True)
        meter, pipeline = self.world.meter, self._pipeline(batches, self._training_keys)
        # A device's loss is read a step late, so that the host never waits for the step in hand.
        unread: deque[tuple[Batch, Download, MeterReading]] = deque()
        delay = 0 if self.device.is_host else 1
        accumulates = self.update.config.gradient_accumulation_steps > 1
        self._direct = None if accumulates else self.task.direct_step()
        meter.take()
        for batch, lookup in pipeline:
            if time.monotonic() - self._trimmed_at > _SECONDS_BETWEEN_TRIMS:
                return_freed_memory()
                self._trimmed_at = time.monotonic()
            self._step_in_hand = self.steps + len(unread) + 1
            unread.append((batch, self._step(batch, lookup, pipeline), meter.take()))
            del lookup  # Its rows' memory serves the next step.
            if len(unread) > delay:
                yield self._checked(*unread.popleft())
        self._direct = None
        while unread:
            yield self._checked(*unread.popleft())

    def evaluate(self, batches: Iterator[Batch], evaluation: Evaluation) -> Metrics:
        """Always in float32, since scores of lower precision would tie."""
        self.task.model.eval()
        self.precision.begin_pass(training=False)
        pipeline = self._pipeline(batches, self.task.keys)
        # Scores are read a batch late, so that the host never waits for the batch in hand.
        unread: tuple[Scores, int] | None = None
        for batch, lookup in pipeline:
            self.engine.release(lookup)
            pipeline.advance()
            with torch.no_grad():
                scores = self.task.score(batch.samples, self.engine.expand(lookup))
            if unread:
                evaluation.add(unread[0](), unread[1])
            unread = scores, batch.global_size
        if unread:
            evaluation.add(unread[0](), unread[1])
        return evaluation.finish()

    @contextmanager
    def reading(self, batches: Generator[Batch, None, None]) -> Iterator[Iterator[Batch]]:
        """Closes the batches on the thread that takes them, which a failure may leave at work."""
        try:
            yield batches
        finally:
            closed = self.engine.workers.routing.submit(batches.close)
        closed.result()

    def _pipeline(self, batches: Iterator[Batch], keys_of: Callable[[Array], Keys]) -> Pipeline:
        ahead = self.lookahead, self.burst
        return Pipeline(batches, keys_of, self.engine, *ahead, self.world.meter)

    @property
    def burst(self) -> int:
        """Taking several batches in a row spares waits for other ranks, and finds warm caches.

        A GPU would idle meanwhile, and a routing thread gains nothing.
        """
        in_turn = self.device.is_host and not self.engine.workers.routing.threaded
        return min(max(self.lookahead, 1), _LONGEST_BURST) if in_turn else 1

    def _step(self, batch: Batch, lookup: Lookup, pipeline: Pipeline) -> Download:
        self.world.meter.handled("samples", len(batch.samples))
        with self.world.meter.phase("dense"):
            loss = self._gradients(batch, lookup)
            if not lookup.terms:
                assert lookup.weights.grad is not None
                self.engine.copy_replicated_gradients(lookup, self.dense.replicated)
                self.precision.spread_overflow(lookup.weights.grad, self.dense.gradients)
        summed = self.dense.start_sum(loss)
        pipeline.advance()
        row_gradients = self.engine.send_gradients(lookup)
        summed()
        fullness = batch.global_size / self.global_batch
        return self.update.apply(self._step_in_hand, lookup, row_gradients, fullness)

    def _gradients(self, batch: Batch, lookup: Lookup) -> torch.Tensor:
        """Gives the model and the lookup's weights theirs, and returns the summed loss."""
        self.task.begin_step(self._step_in_hand)
        if self._direct is None or not len(batch.samples):
            first, *others = (self._backward(*piece) for piece in self._pieces(batch, lookup))
            return sum(others, first)
        kernels, share = self.engine.kernels, self.precision.scale(self._sample_share)
        rows = kernels.gather(lookup.weights.detach(), lookup.inverse.targets)
        with self.precision.autocast():
            loss, gradient = self._direct(batch.samples, rows, share)
        lookup.weights.grad = kernels.sum_by_index(gradient, lookup.inverse)
        return loss

    def _backward(self, samples: Array, lookup: Lookup) -> torch.Tensor:
        """Adds to the gradients, and returns the samples' summed loss."""
        self.task.replica.batch.begin(self._step_in_hand, samples)
        whole = self.update.config.gradient_accumulation_steps == 1
        once = whole and not self.precision.checks_overflow
        with self.precision.autocast():
            loss = self.task.loss(samples, self.engine.expand(lookup, once))
        loss.backward(self.precision.scale(self._sample_share))
        return loss.detach()

    @cached_property
    def _sample_share(self) -> torch.Tensor:
        """With it, plain sums over ranks give the mean's gradient.

        A short last batch gets it too, or its few samples would end the epoch with a wild step.
        """
        return torch.ones((), device=self.device.target) / self.global_batch

    def _split(self, samples: Array) -> list[Array]:
        """With accumulation a step has one lookup, and only its dense pass runs in pieces."""
        pieces = self.update.config.gradient_accumulation_steps
        return [samples] if pieces == 1 else self.task.replica.batch.split(samples, pieces)

    def _training_keys(self, samples: Array) -> Keys:
        keys = [self.task.keys(piece) for piece in self._split(samples)]
        return keys[0] if len(keys) == 1 else np.concatenate([*map(packed, keys)])

    def _pieces(self, batch: Batch, lookup: Lookup) -> list[tuple[Array, Lookup]]:
        pieces = self._split(batch.samples)
        if len(pieces) == 1:
            return [(batch.samples, lookup)]
        lookups = self.engine.split(lookup, [len(self.task.keys(piece)) for piece in pieces])
        return list(zip(pieces, lookups, strict=True))

    def _checked(self, batch: Batch, download: Download, reading: MeterReading) -> Step:
        self.steps += 1
        loss = float(self.device.collect(download)) / batch.global_size
        if not math.isfinite(loss):
            wider = " Or try --precision bf16." if self.precision.name == "fp16" else ""
            raise JobError(
                f"the loss is {'NaN' if math.isnan(loss) else 'infinite (about to turn NaN)'} "
                f"at step {self.steps}. Lower {self.update.config.rates_by_flag()}, "
                f"and check that the numeric features are normalized.{wider}"
            )
        return Step(self.steps, batch.global_size, loss, reading)
