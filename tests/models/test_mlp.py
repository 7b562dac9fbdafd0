import pytest
import torch
from torch import nn

from hpcrec.models.layers.mlp import relu_layers


@pytest.mark.parametrize("threads", [1, 16])
@pytest.mark.parametrize("batch", [0, 1, 9])
@pytest.mark.parametrize("with_nan", [False, True])
def test_layers_equal_linear_and_relu(monkeypatch, threads, batch, with_nan):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    torch.manual_seed(0)
    ours = nn.Sequential(*relu_layers((13, 37, 8)))
    torch.manual_seed(0)
    theirs = nn.Sequential(nn.Linear(13, 37), nn.ReLU(), nn.Linear(37, 8), nn.ReLU())
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    inputs, upstream = torch.randn(batch, 13), torch.randn(8, batch).T
    if with_nan:
        inputs[:1, 0] = torch.nan

    def results(model):
        leaf, sizes = inputs.clone().requires_grad_(), [p.numel() for p in model.parameters()]
        flat = torch.ones(sum(sizes))  # Training's gradients are views of one buffer.
        for parameter, view in zip(model.parameters(), flat.split(sizes), strict=True):
            parameter.grad = view.view_as(parameter)
        out = model(leaf)
        out.backward(upstream)
        return out, leaf.grad, flat

    torch.testing.assert_close(results(ours), results(theirs), equal_nan=True)
