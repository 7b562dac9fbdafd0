"""The training and scoring passes, for any task."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from hpcrec.batch import Batch
from hpcrec.comm.world import World
from hpcrec.embedding.engine import EmbeddingEngine, Lookup, Request
from hpcrec.errors import JobError
from hpcrec.tasks.task import Figures, Task
from hpcrec.training.dense import DenseOptimizer
from hpcrec.training.progress import Step


@dataclass
class Trainer:
    task: Task
    engine: EmbeddingEngine
    dense: DenseOptimizer
    learning_rate: float
    global_batch: int
    lookahead: int
    world: World
    steps: int = 0

    def train(self, batches: Iterator[Batch]) -> Iterator[Step]:
        self.task.model.train()
        for batch, lookup in self._looked_up(batches):
            own_loss = self.task.loss(batch.samples, self.engine.expand(lookup))
            # Plain sums over ranks then give the mean's gradient. A short last batch is divided
            # by the full size too, or its few samples would end the epoch with a wild step.
            (own_loss / self.global_batch).backward()
            summed = self.dense.start_sum(own_loss)
            self.engine.update(lookup, self.learning_rate)
            loss = self.dense.step(summed) / batch.global_size
            self.steps += 1
            if not math.isfinite(loss):
                raise JobError(
                    f"the loss is {'NaN' if math.isnan(loss) else 'infinite (about to turn NaN)'} "
                    f"at step {self.steps}. Lower --learning-rate from {self.learning_rate:g}, "
                    "and check that the numeric features are normalized."
                )
            served = lookup.served
            yield Step(self.steps, batch.global_size, loss, len(served.slots), served.misses)

    def evaluate(self, batches: Iterator[Batch], predictions: Path | None = None) -> Figures:
        self.task.model.eval()
        evaluation = self.task.evaluation(predictions if self.world.is_root else None)
        for batch, lookup in self._looked_up(batches):
            with torch.no_grad():
                scores = self.task.score(batch.samples, self.engine.expand(lookup))
            self.engine.release(lookup)
            scores = self.world.gather(scores)
            if self.world.is_root:
                evaluation.add(scores)
        return self.world.from_root(evaluation.finish)

    def _looked_up(self, batches: Iterator[Batch]) -> Iterator[tuple[Batch, Lookup]]:
        ahead: deque[tuple[Batch, Request]] = deque()

        def oldest() -> tuple[Batch, Lookup]:
            batch, request = ahead.popleft()
            return batch, self.engine.fetch(request)

        for batch in batches:
            ahead.append((batch, self.engine.request(self.task.keys(batch.samples))))
            if len(ahead) > self.lookahead:
                yield oldest()
        while ahead:
            yield oldest()
