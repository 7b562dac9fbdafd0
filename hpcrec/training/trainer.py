"""The training and scoring passes, for any task."""

import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import torch

from hpcrec.batch import Batch
from hpcrec.comm.world import World
from hpcrec.device import Device, Download
from hpcrec.embedding.engine import EmbeddingEngine, Lookup
from hpcrec.errors import JobError
from hpcrec.meter import Reading
from hpcrec.tasks.task import Figures, Task
from hpcrec.training.dense import DenseOptimizer
from hpcrec.training.machine import return_freed_memory
from hpcrec.training.pipeline import Pipeline
from hpcrec.training.precision import Precision
from hpcrec.training.progress import Step

_SECONDS_BETWEEN_TRIMS = 30


@dataclass
class Trainer:
    task: Task
    engine: EmbeddingEngine
    dense: DenseOptimizer
    precision: Precision
    learning_rate: float
    global_batch: int
    lookahead: int
    world: World
    device: Device
    steps: int = 0
    _trimmed_at: float = field(default_factory=time.monotonic)

    def train(self, batches: Iterator[Batch]) -> Iterator[Step]:
        self.task.model.train()
        self.precision.begin_pass(training=True)
        meter, pipeline = self.world.meter, self._pipeline(batches)
        # A device's loss is read a step late, so that the host never waits for the step in hand.
        unread: deque[tuple[Batch, Download, Reading]] = deque()
        delay = 0 if self.device.is_host else 1
        meter.take()
        for batch, lookup in pipeline:
            if time.monotonic() - self._trimmed_at > _SECONDS_BETWEEN_TRIMS:
                return_freed_memory()
                self._trimmed_at = time.monotonic()
            unread.append((batch, self._step(batch, lookup, pipeline), meter.take()))
            if len(unread) > delay:
                yield self._checked(*unread.popleft())
        while unread:
            yield self._checked(*unread.popleft())

    def evaluate(self, batches: Iterator[Batch], predictions: Path | None = None) -> Figures:
        """Always in float32, since scores of lower precision would tie."""
        self.task.model.eval()
        self.precision.begin_pass(training=False)
        evaluation = self.task.evaluation(predictions if self.world.is_root else None)
        pipeline = self._pipeline(batches)
        for batch, lookup in pipeline:
            self.engine.release(lookup)
            pipeline.advance()
            with torch.no_grad():
                scores = self.task.score(batch.samples, self.engine.expand(lookup))
            scores = self.world.gather(scores)
            if self.world.is_root:
                evaluation.add(scores)
        return self.world.from_root(evaluation.finish)

    def _pipeline(self, batches: Iterator[Batch]) -> Pipeline:
        return Pipeline(batches, self.task.keys, self.engine, self.lookahead, self.world.meter)

    def _step(self, batch: Batch, lookup: Lookup, pipeline: Pipeline) -> Download:
        meter, precision = self.world.meter, self.precision
        meter.handled("samples", len(batch.samples))
        with meter.phase("dense"):
            with precision.autocast():
                own_loss = self.task.loss(batch.samples, self.engine.expand(lookup))
            # Plain sums over ranks then give the mean's gradient. A short last batch is divided
            # by the full size too, or its few samples would end the epoch with a wild step.
            precision.scale(own_loss / self.global_batch).backward()
            assert lookup.weights.grad is not None
            precision.spread_overflow(lookup.weights.grad, self.dense.gradients)
        summed = self.dense.start_sum(own_loss)
        pipeline.advance()
        row_gradients = self.engine.send_gradients(lookup)
        summed()
        with meter.phase("dense"):
            precision.unscale(row_gradients, self.dense.gradients)
            loss = self.device.download(self.dense.step())
        self.engine.update(lookup, row_gradients, self.learning_rate)
        return loss

    def _checked(self, batch: Batch, download: Download, reading: Reading) -> Step:
        self.steps += 1
        loss = float(self.device.collect(download)) / batch.global_size
        if not math.isfinite(loss):
            wider = " Or try --precision bf16." if self.precision.name == "fp16" else ""
            raise JobError(
                f"the loss is {'NaN' if math.isnan(loss) else 'infinite (about to turn NaN)'} "
                f"at step {self.steps}. Lower --learning-rate from {self.learning_rate:g}, "
                f"and check that the numeric features are normalized.{wider}"
            )
        return Step(self.steps, batch.global_size, loss, reading)
