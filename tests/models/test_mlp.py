from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch import nn

from hpcrec.models.layers import products
from hpcrec.models.layers.mlp import relu_layers
from hpcrec.models.layers.sparse_product import sparse_product


@pytest.fixture(params=["mkl", "onednn", "skipping zeros"])
def library(request, monkeypatch):
    """Whatever this machine's processor and the product's size would choose."""
    monkeypatch.setattr(products, "_BLOCK", 7)
    monkeypatch.setattr(products, "_LEAST_FOR_ONEDNN", 1)
    monkeypatch.setattr(products, "_onednn_is_faster", lambda: request.param == "onednn")
    if request.param == "skipping zeros":
        monkeypatch.setattr(products, "_skips_zeros", lambda samples, _: samples.numel() > 0)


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
            torch.testing.assert_close(products.product(left, right, aligned, True), wanted)
            torch.testing.assert_close(products.summed_product(left.T, right, True), wanted)


@pytest.mark.parametrize("seed", range(40))
def test_skipping_zeros_is_exact_for_whole_numbers(seed):
    random = np.random.default_rng(seed)
    rows, depth, columns = random.choice([1, 15, 16, 63, 64, 65, 128, 129, 300], 3)
    left, right = random.integers(-9, 10, (rows, depth)), random.integers(-9, 10, (depth, columns))
    left *= random.random(left.shape) < random.choice([0, 0.02, 0.5, 1])
    wanted = torch.tensor(left @ right).float()
    left, right = torch.tensor(left).float(), torch.tensor(right).float()
    assert torch.equal(sparse_product(left, right, transposed=False), wanted)
    assert torch.equal(sparse_product(left.T, right, transposed=True), wanted)


@pytest.mark.parametrize("transposed", [False, True])
def test_skipping_zeros_passes_nan_on_and_keeps_rows_apart(transposed):
    def multiply(left):
        return sparse_product(left.T if transposed else left, right, transposed)

    torch.manual_seed(0)
    left, right = torch.randn(200, 70).relu(), torch.randn(70, 70)
    clean = multiply(left)
    left[0, 3] = left[1, 69] = torch.nan
    assert multiply(left)[:2].isnan().all()
    assert torch.equal(multiply(left)[2:], clean[2:])
    assert torch.equal(multiply(left[131:]), clean[131:])


@pytest.mark.parametrize(("batch", "threads", "wanted"), [(512, 1, 5), (511, 1, 0), (512, 2, 0)])
def test_only_large_factors_from_a_relu_skip_zeros(monkeypatch, batch, threads, wanted):
    skipping = Mock(wraps=sparse_product)
    monkeypatch.setattr(products, "sparse_product", skipping)
    monkeypatch.setattr(products, "_skipping_is_faster", lambda: True)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    torch.manual_seed(0)
    layers = nn.Sequential(*relu_layers((128, 128, 128)))
    layers(torch.randn(batch, 128, requires_grad=True)).sum().backward()
    zeros = [(call.args[0] == 0).float().mean() for call in skipping.call_args_list]
    assert len(zeros) == wanted
    assert all(share > 0.4 for share in zeros)


def test_onednn_sees_few_shapes_however_the_batches_vary(monkeypatch):
    shapes = set()

    def record(left, right):
        shapes.add((left.shape, right.shape))
        return left.new_empty(len(left), right.shape[1])

    monkeypatch.setattr(products, "_onednn_is_faster", lambda: True)
    monkeypatch.setattr(products, "_skipping_is_faster", lambda: False)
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
