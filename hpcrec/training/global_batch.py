"""Wires up a model's dropout and batch norm, so that the rank count changes only rounding."""

import numpy as np
import torch
from torch import nn

from hpcrec.arrays import Array
from hpcrec.comm.world import World
from hpcrec.models.layers.hidden import BatchNormRelu, BatchShare, Dropout
from hpcrec.models.sessions import rng
from hpcrec.runtime.device import Device


class GlobalBatch:
    def __init__(self, model: nn.Module, seed: int, world: World, device: Device) -> None:
        self._seed, self._world, self._device = seed, world, device
        self._share = BatchShare(total=self._total if world.size > 1 else None)
        norms = [layer for layer in model.modules() if isinstance(layer, BatchNormRelu)]
        dropouts = [layer for layer in model.modules() if isinstance(layer, Dropout)]
        self.has_statistics, self._has_dropout = bool(norms), bool(dropouts)
        self._starts: dict[int, torch.Tensor] = {}  # By length. A CUDA graph keeps their address.
        sharing: list[BatchNormRelu | Dropout] = [*norms, *dropouts]
        for sharer in sharing:
            sharer.share = self._share
        start, widths = 0, sum(layer.width for layer in dropouts)
        for layer in dropouts:
            pool = rng.dropout_pool(seed, layer.probability, widths, device)
            layer.windows = pool[start:].unfold(0, layer.width, 1)
            start += layer.width

    def split(self, samples: Array, pieces: int) -> list[Array]:
        """A rank's share of a step, for gradient accumulation."""
        if not self.has_statistics:
            return np.array_split(samples, pieces)
        # The samples that are normalized together are then the same on any number of ranks.
        return [samples[samples["position"] % pieces == piece] for piece in range(pieces)]

    def begin(self, step: int, samples: Array) -> None:
        """Comes before each forward pass of training."""
        if self._has_dropout:
            draw = rng.Draw(self._seed, step, samples["position"])
            starts = self._device.put_index(rng.dropout_starts(draw, np.ones(len(samples), int)))
            self._share.dropout_starts = self._starts.setdefault(len(starts), starts).copy_(starts)

    def _total(self, sums: torch.Tensor) -> torch.Tensor:
        """Collective."""
        device = self._device
        own = device.collect(device.download(sums)).numpy()
        return device.put(self._world.sum(own), torch.float64)
