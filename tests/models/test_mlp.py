import pytest
import torch
from torch import nn

from hpcrec.models.layers import products
from hpcrec.models.layers.mlp import relu_layers


@pytest.fixture(params=["mkl", "onednn"])
def library(request, monkeypatch):
    """Whatever this machine's processor and the product's size would choose."""
    monkeypatch.setattr(products, "_BLOCK", 7)
    monkeypatch.setattr(products, "_LEAST_FOR_ONEDNN", 1)
    monkeypatch.setattr(products, "_onednn_is_faster", lambda: request.param == "onednn")


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("shape", [(1, 1, 1), (70, 33, 1), (1, 35, 70), (72, 33, 21), (21, 1, 70)])
def test_products_equal_float64s_in_any_layout(library, shape, aligned):
    def layouts(rows, columns):
        return (
            torch.randn(rows, columns),
            torch.randn(columns, rows).T,
            torch.randn(rows, columns + 3)[:, 1:-2],
            torch.randn(columns, rows + 3)[:, 1:-2].T,
            torch.randn(columns).expand(rows, columns),
        )

    torch.manual_seed(0)
    for left in layouts(*shape[:2]):
        for right in layouts(*shape[1:]):
            wanted = (left.double() @ right.double()).float()
            torch.testing.assert_close(products.product(left, right, aligned), wanted)
            torch.testing.assert_close(products.summed_product(left.T, right), wanted)


def test_onednn_sees_few_shapes_however_the_batches_vary(monkeypatch):
    shapes = set()

    def record(left, right):
        shapes.add((left.shape, right.shape))
        return left.new_empty(len(left), right.shape[1])

    monkeypatch.setattr(products, "_onednn_is_faster", lambda: True)
    monkeypatch.setattr(products, "onednn_product", record)
    layer = relu_layers((128, 64))[0]
    for batch in range(1024, 1280, 5):
        layer(torch.zeros(batch, 128, requires_grad=True)).sum().backward()
    assert len(shapes) == 2 * 3


@pytest.mark.parametrize("threads", [1, 16])
@pytest.mark.parametrize("batch", [0, 1, 9])
@pytest.mark.parametrize("with_nan", [False, True])
def test_layers_equal_linear_and_relu(monkeypatch, library, threads, batch, with_nan):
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
