"""Batch norm beside torch's own, and dropout that follows the sample."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from hpcrec.comm.world import World
from hpcrec.models.config import DropoutConfig
from hpcrec.models.layers import batch_norm
from hpcrec.models.layers.hidden import hidden_layers
from hpcrec.runtime.device import Device
from hpcrec.runtime.meter import Meter
from hpcrec.training.global_batch import GlobalBatch

WIDTH = 7


def in_shares(norm, inputs, factors, upstream, sizes):
    """Each share in a thread of its own, as if on a rank. Gives outputs, gradients and buffers."""
    barrier, posted = threading.Barrier(len(sizes), timeout=60), [None] * len(sizes)

    def one(rank):
        def total(sums):
            posted[rank] = sums
            barrier.wait()
            result = sum(posted)
            barrier.wait()
            return result

        own, share = copy.deepcopy(norm), inputs.split(sizes)[rank].clone().requires_grad_()
        outputs = batch_norm.batch_norm_relu(share, own, total, factors.split(sizes)[rank], 0.5)
        outputs.backward(upstream.split(sizes)[rank])
        return outputs, share.grad, own.weight.grad, own.bias.grad, own

    with ThreadPoolExecutor(len(sizes)) as pool:
        outputs, gradients, weights, biases, norms = zip(*pool.map(one, range(len(sizes))))  # noqa: B905
    buffers = norms[-1].running_mean, norms[-1].running_var
    return torch.cat(outputs), torch.cat(gradients), sum(weights), sum(biases), *buffers


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("sizes", [[12], [8, 0, 1, 3]])
def test_batch_norm_in_shares_equals_torchs_on_the_whole(sizes, compiled, monkeypatch):
    monkeypatch.setattr(batch_norm, "kernels_apply", lambda tensor: compiled)
    torch.manual_seed(0)
    norm = nn.BatchNorm1d(WIDTH)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    inputs, upstream = 30 + torch.randn(12, WIDTH), torch.randn(12, WIDTH)
    factors = 2.0 * (torch.rand(12, WIDTH) < 0.5)
    ours = in_shares(norm, inputs, factors, upstream, sizes)

    norm.double()
    outputs = norm(whole := inputs.double().requires_grad_()).relu() * factors
    outputs.backward(upstream)
    gradients = whole.grad, norm.weight.grad, norm.bias.grad
    for own, expected in zip(
        ours, (outputs, *gradients, norm.running_mean, norm.running_var), strict=True
    ):
        torch.testing.assert_close(own, expected.float(), atol=3e-5, rtol=1e-4)


@pytest.mark.parametrize("count", [0, 1])
def test_too_few_samples_leave_the_statistics_alone(count):
    layers = hidden_layers((3, WIDTH), DropoutConfig(dropout=0.5, batch_norm=True))
    layers(torch.ones(count, 3)).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in layers.parameters())
    assert layers[1].running_var.eq(1).all() and layers[1].running_mean.eq(0).all()


def test_dropout_follows_the_seed_the_step_the_sample_and_the_layer():
    def masks(positions, step=1, seed=0):
        layers = hidden_layers((1, 200, 200), DropoutConfig(dropout=0.25))
        samples = np.array(positions).view([("position", np.int64)])
        device = Device(torch.device("cpu"), Meter())
        GlobalBatch(layers, seed, World.alone(), device).begin(step, samples)
        ones = torch.ones(len(samples), 200)
        assert layers.eval()[1](ones) is ones
        return torch.stack([layers.train()[i](ones) for i in (1, 3)])

    whole = masks(range(500))
    assert whole.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (whole == 0).float().mean() == pytest.approx(0.25, abs=0.005)
    assert torch.equal(masks([7, 3]), whole[:, [7, 3]])
    others = (
        masks(range(500), step=2),
        masks(range(500), seed=1),
        whole.roll(1, 0),
        whole.roll(1, 1),
    )
    for other in others:  # As alike as independent masks are.
        assert (other == whole).float().mean() == pytest.approx(0.75**2 + 0.25**2, abs=0.01)
