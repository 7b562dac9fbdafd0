"""Checks of CUDA graphs for any device that has them. A test file supplies the fixture `device`."""

import pytest
import torch
from torch import nn

from hpcrec.errors import JobError
from hpcrec.training.setup.graphs import graphed

FULL = 8


class Model(nn.Module):
    """Has all that a capture could disturb: buffers, random numbers and an unused weight."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(6, 16), nn.Dropout(0.5), nn.Linear(16, 1))
        self.unused = nn.Parameter(torch.ones(3))
        self.register_buffer("passes", torch.ones(()))
        self.calls = 0

    def forward(self, dense, rows):
        self.calls += 1
        if self.training:
            self.passes.add_(1)
        return self.layers(torch.cat([dense, rows], 1) / self.passes).squeeze(1)


def train(device, with_graphs, low_precision):
    """Each step adds up two batches' gradients. Returns every result, and the calls of Python."""
    torch.manual_seed(0)
    model, generator, results = Model().to(device), torch.Generator().manual_seed(1), []
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    forward = graphed(model, model, FULL) if with_graphs else model
    for sizes in [(3, FULL), (FULL, FULL + 1), *[(FULL, FULL)] * 3, (FULL + 1, 3)]:
        model.train()
        for size in sizes:
            dense, rows = (torch.rand(size, n, generator=generator).to(device) for n in (2, 4))
            with torch.autocast(device.type, torch.bfloat16, low_precision):
                logits = forward(dense, 2 * rows.requires_grad_())
            logits.float().square().sum().backward()
            results += [logits.detach().cpu(), rows.grad]
        model.eval()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.sub_(parameter.grad, alpha=0.05)
                parameter.grad.zero_()
            results.append(forward(dense, rows).cpu())
    results += model.state_dict().values()
    return [result.cpu() for result in results], model.calls


@pytest.mark.parametrize("low_precision", [False, True])
def test_graphs_change_no_bit(device, low_precision):
    (ours, calls), (eager, _) = (train(device, on, low_precision) for on in (True, False))
    for own, expected in zip(ours, eager, strict=True):
        assert torch.equal(own, expected)
    assert calls == 2 * 2 + 2 + 6  # Two shapes twice each, the short batches, and evaluation.


@pytest.mark.parametrize("fault", ["counts in Python", "replaces a buffer"])
def test_a_model_that_a_replay_would_change_is_refused(device, fault):
    model = Model().to(device)
    model.register_buffer("seen", torch.zeros((), device=device))

    def faulty(*inputs):
        if fault == "counts in Python":
            return model(*inputs) * model.calls
        model.seen = model.seen + 1
        return model(*inputs)

    forward = graphed(faulty, model, FULL)
    with pytest.raises(JobError, match=r"other results.*Leave out --cuda-graphs"):
        forward(torch.ones(FULL, 2, device=device), torch.ones(FULL, 4, device=device))
