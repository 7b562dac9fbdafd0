"""A user's file with all that makes resuming hard."""

from __future__ import annotations

import os
import signal

import torch
from torch import nn

import hpcrec


class Awkward(nn.Module):
    def __init__(
        self, features: hpcrec.Features, sizes: tuple[int, ...] = (8,), temperature: float = 1.0
    ):
        super().__init__()
        assert isinstance(sizes, tuple) and isinstance(temperature, float)
        self.features, self.temperature = features, temperature
        width = features.dense + len(features.names) * features.embedding_dim
        self.layers = nn.Sequential(
            nn.LazyLinear(sizes[0]), nn.BatchNorm1d(sizes[0]), nn.ReLU(), nn.Dropout(0.3)
        )
        self.last = self.tied = nn.Linear(sizes[0], 1)
        self.frozen = nn.Parameter(torch.full((width,), 0.5), requires_grad=False)
        self.unused = nn.Parameter(torch.ones(3))
        self.register_buffer("mean", torch.zeros(width))  # Differs by rank, and changes training.
        self.register_buffer("calls", torch.zeros((), dtype=torch.int32))
        self.register_buffer("mask", torch.tensor([-torch.inf]))

    def forward(self, inputs):
        flat = torch.cat([inputs.dense, inputs.embeddings.view(len(inputs.dense), -1)], 1)
        if self.training:
            self.mean = 0.5 * self.mean + 0.5 * flat.detach().mean(0)
            self.calls += 1
            if f"{os.environ.get('OMPI_COMM_WORLD_RANK')} {self.calls}" == os.environ.get("KILL"):
                os.kill(os.getpid(), signal.SIGKILL)
        return self.last(self.layers((flat - self.mean) * self.frozen)).squeeze() / self.temperature
