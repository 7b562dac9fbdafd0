"""In Triton's interpreter, and through its compiler. tests/gpu runs them."""

from contextlib import nullcontext
from itertools import combinations

import pytest
import torch
from torch import nn

from hpcrec.jit import triton_launch
from hpcrec.models.config import DlrmConfig
from hpcrec.models.dlrm import triton_interaction
from hpcrec.models.dlrm.interaction import DotInteraction
from hpcrec.models.dlrm.model import Dlrm
from hpcrec.models.layers import triton_mlp
from hpcrec.models.layers.fusion import using_triton
from hpcrec.models.layers.loss import click_loss
from hpcrec.models.layers.mlp import Mlp, relu_layers
from tests.triton_compiling import compile_launches

cross_entropy = nn.functional.binary_cross_entropy_with_logits


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    launched, launch = [], triton_launch.launch

    def record(kernel, *arguments, **constants):
        launched.append(kernel.__name__)
        launch(kernel, *arguments, **constants)

    monkeypatch.setattr(triton_launch, "launch", record)
    torch.manual_seed(0)
    with using_triton():
        yield launched


def twin_mlps(sizes, head):
    """`head` counts the outputs of a last linear layer, if there is one."""
    ours = Mlp(*relu_layers(sizes), *([nn.Linear(sizes[-1], head)] if head else []))
    plain = nn.Sequential(
        *(
            nn.Linear(*layer.weight.T.shape) if hasattr(layer, "bias") else nn.ReLU()
            for layer in ours
        )
    )
    plain.load_state_dict(ours.state_dict())
    return ours, plain


@pytest.mark.parametrize("head", [0, 1, 2])
@pytest.mark.parametrize(("sizes", "batch"), [((13, 37, 131), 21), ((8, 1), 1), ((5, 9), 0)])
def test_an_mlp_adds_to_the_flat_gradients(monkeypatch, launches, sizes, batch, head):
    monkeypatch.setattr(triton_mlp, "INTERPRETED_CELLS", 1024)  # Several blocks.
    inputs, upstream = torch.randn(batch, sizes[0]), torch.randn(head or sizes[-1], batch).T

    def results(model):
        leaf, cells = inputs.clone().requires_grad_(), [p.numel() for p in model.parameters()]
        flat = torch.ones(sum(cells))
        for parameter, view in zip(model.parameters(), flat.split(cells), strict=True):
            parameter.grad = view.view_as(parameter)
        first, second = model(leaf), model(2 * leaf)
        torch.autograd.backward([first, second], [upstream, upstream])
        return first, leaf.grad, flat

    torch.testing.assert_close(*map(results, twin_mlps(sizes, head)))
    assert ("add_gradients" in launches) == (batch > 0)


def test_an_mlp_touches_only_the_gradients_that_autograd_would():
    def results(model):
        inputs, parameters = torch.ones(3, 4, requires_grad=True), list(model.parameters())
        model(inputs).sum().backward()
        asked = torch.autograd.grad(model(inputs).sum(), parameters)
        torch.autograd.grad(model(inputs).sum(), inputs)
        model(inputs).sum().backward(inputs=parameters[:1])
        parameters[1].requires_grad_(False)
        model(inputs).sum().backward()
        return asked, [parameter.grad for parameter in parameters]

    torch.testing.assert_close(*map(results, twin_mlps((4, 16), head=1)))


@pytest.mark.parametrize(
    ("batch", "features", "dim", "gpu"),
    [(70, 26, 16, False), (0, 3, 8, False), (3, 1, 1, False), (2, 26, 40, True), (2, 63, 5, True)],
)
def test_the_interaction_gives_each_pairs_product(monkeypatch, launches, batch, features, dim, gpu):
    choose = triton_interaction._blocks
    monkeypatch.setattr(triton_interaction, "_blocks", lambda *given: choose(*given[:-1], not gpu))
    dense = torch.randn(batch, dim + 2, requires_grad=True)
    embedded = torch.randn(batch, features, dim, requires_grad=True)
    vectors = torch.cat([dense[:, None, 2:], embedded], 1)
    first, second = torch.tensor(list(combinations(range(features + 1), 2))).T
    expected = torch.cat([vectors[:, 0], (vectors[:, first] * vectors[:, second]).sum(2)], 1)
    upstream = torch.randn_like(expected)
    results = [
        (out, *torch.autograd.grad(out, (dense, embedded), upstream))
        for out in (DotInteraction(features)(dense[:, 2:], embedded), expected)
    ]
    torch.testing.assert_close(*results, rtol=1e-5, atol=2e-5)
    assert launches == ["interact", "interact_backward"]


@pytest.mark.parametrize(
    "values", [[], [0, 1e4, -1e4, 90, -90], [1, torch.nan], torch.linspace(-9, 9, 5000).tolist()]
)
def test_the_loss_is_torchs(launches, values):
    logits = torch.tensor(values, requires_grad=True)
    labels = torch.randint(2, logits.shape).float()
    results = [
        (loss, *torch.autograd.grad(loss / 3, logits))
        for loss in (click_loss(logits, labels), cross_entropy(logits, labels, reduction="sum"))
    ]
    torch.testing.assert_close(*results, equal_nan=True)
    assert launches == ["click_loss"]


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(None, 1e-5), (torch.float16, 0.03), (torch.bfloat16, 0.1)]
)
@pytest.mark.parametrize("dense_features", [0, 13])
def test_a_dlrms_gradients_are_those_of_float32(dtype, tolerance, dense_features):
    sizes = {"dense_arch_layer_sizes": (20, 8), "over_arch_layer_sizes": (32, 16, 1)}
    model = Dlrm(dense_features, 5, DlrmConfig(embedding_dim=8, **sizes))
    dense, embedded = torch.randn(300, dense_features), torch.randn(300, 5, 8, requires_grad=True)

    def gradients(context):
        with context:
            loss = click_loss(model(dense, embedded), torch.ones(300))
        return loss, *torch.autograd.grad(loss, [embedded, *model.parameters()])

    ours = gradients(torch.autocast("cpu", dtype) if dtype else nullcontext())
    for own, expected in zip(ours, gradients(using_triton(False)), strict=True):
        assert own.dtype == torch.float32
        assert (own - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize(
    ("capability", "dtype"), [(80, torch.float32), (90, torch.bfloat16)], ids=str
)
def test_the_kernels_compile_once_for_all_batches(monkeypatch, capability, dtype):
    compiled = compile_launches(monkeypatch, capability)
    monkeypatch.setattr("hpcrec.models.layers.mlp.product_dtype", lambda _: dtype)
    sizes = {"dense_arch_layer_sizes": (128,), "over_arch_layer_sizes": (256, 1)}
    with torch.device("meta"):
        model = Dlrm(13, 26, DlrmConfig(embedding_dim=128, **sizes))
        for batch in (64, 1, 37):
            logits = model(torch.empty(batch, 13), torch.empty(batch, 26, 128, requires_grad=True))
            click_loss(logits, torch.empty(batch)).backward()
    assert compiled == 3 * compiled[:10]
    for kernel in compiled:
        assert kernel.asm["cubin"]
        assert f".target sm_{capability}" in kernel.asm["ptx"]
        assert "atom." not in kernel.asm["ptx"]
        on_tensor_cores = kernel.name.startswith("interact") and dtype != torch.float32
        assert ("mma." in kernel.asm["ptx"]) == on_tensor_cores
