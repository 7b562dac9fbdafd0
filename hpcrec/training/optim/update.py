"""From a step's summed gradients to new weights: unscaling, clipping and both optimizers."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from hpcrec.comm.world import World
from hpcrec.embedding.config import ADAMS
from hpcrec.embedding.engine import EmbeddingEngine, Lookup
from hpcrec.runtime.device import Device, Download
from hpcrec.training.optim.config import OptimizerConfig
from hpcrec.training.optim.dense import DenseOptimizer
from hpcrec.training.optim.precision import Precision

_CLIP_EPSILON = 1e-6  # As in torch's clip_grad_norm_.


@dataclass
class Update:
    config: OptimizerConfig
    schedule: Callable[[int], float]  # From a step's number to its share of the full rates.
    dense: DenseOptimizer
    engine: EmbeddingEngine
    precision: Precision
    world: World
    device: Device
    count: int = 0  # Of updates so far, for Adam's bias correction.
    plateau_factor: float = 1.0  # What --lr-plateau-factor has left of the rates.

    def rates(self, step: int) -> dict[str, float]:
        factor = self.schedule(step) * self.plateau_factor
        return {
            "dense_learning_rate": factor * self.config.dense_rate,
            "sparse_learning_rate": factor * self.config.rate,
        }

    def apply(
        self, step: int, lookup: Lookup, row_gradients: torch.Tensor, fullness: float = 1.0
    ) -> Download:
        """Collective. Comes after the dense gradients' sum, and returns the loss of all ranks.

        A short batch's loss counts for its `fullness`, and so does its L2 penalty.
        """
        dense, meter = self.dense, self.world.meter
        dense_rate, sparse_rate = self.rates(step).values()
        with meter.phase("dense"):
            loss = self.device.download(dense.summed_loss())
            overflow = self.precision.unscale(row_gradients, dense.gradients)
        # An overflow leaves zero gradients. Only Adam moves on those, so only it waits to know.
        if overflow is not None and self._has_momentum() and self._read(overflow):
            self.engine.release(lookup)
            return loss
        if l2 := self.config.embedding_l2 * fullness:
            with meter.phase("cache"):
                self.engine.add_l2_gradients(lookup, row_gradients, dense.replicated, l2)
        if self.config.clip_grad_norm:
            self._clip(lookup, row_gradients)
        self.count += 1
        with meter.phase("dense"):
            dense.step(dense_rate, self.count)
            self.engine.update_replicated(dense.replicated, sparse_rate, self.count)
        self.engine.update(lookup, row_gradients, sparse_rate, self.count)
        return loss

    def _has_momentum(self) -> bool:
        return self.config.kind in ADAMS or self.config.dense_kind in ADAMS

    def _clip(self, lookup: Lookup, row_gradients: torch.Tensor) -> None:
        world, gradients = self.world, self.dense.gradients
        # The sharding decides the order of this sum, which float64 keeps out of the factor.
        squares = self.engine.squared_norm(lookup, row_gradients, torch.float64)
        if world.is_root:  # One rank's rounding, so that the copies of the weights stay equal.
            with world.meter.phase("dense"):
                squares = squares + gradients.square().sum()
        norm = self.dense.allreduce.total(squares).sqrt()
        with world.meter.phase("dense"):
            factor = (self.config.clip_grad_norm / (norm + _CLIP_EPSILON)).clamp(max=1).float()
            if not (self.device.is_host and factor == 1):
                gradients.mul_(factor)
                row_gradients.mul_(factor)

    def _read(self, scalar: torch.Tensor) -> float:
        return float(self.device.collect(self.device.download(scalar.reshape(1))))
