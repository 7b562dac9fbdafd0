"""DLRM's taped step against autograd. Triton's interpreter runs the kernels."""

from copy import deepcopy

import numpy as np
import pytest
import torch

from hpcrec.models.config import DlrmConfig
from hpcrec.models.dlrm.model import Dlrm
from hpcrec.models.dlrm.taped_step import can_be_taped
from hpcrec.models.layers.fusion import using_triton
from hpcrec.models.layers.loss import click_loss
from hpcrec.runtime.device import Device
from hpcrec.runtime.meter import Meter
from hpcrec.tasks.click.taped import TapedClicks
from tests.triton_compiling import compile_launches

SIZES = {"embedding_dim": 8, "dense_arch_layer_sizes": (20, 8), "over_arch_layer_sizes": (33, 9, 1)}
SAMPLE = np.dtype([("position", "i8"), ("label", "f4"), ("dense", "f4", 3), ("ids", "i4", 5)])


def with_gradients(model):
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    return model


@pytest.mark.parametrize(
    ("dtype", "triton", "tolerance"),
    [(None, False, 1e-5), (None, True, 0), (torch.bfloat16, True, 0), (torch.float16, True, 0)],
)
def test_replays_follow_new_samples_weights_and_sizes(dtype, triton, tolerance):
    torch.manual_seed(0)
    ours, random = with_gradients(Dlrm(3, 5, DlrmConfig(**SIZES))), np.random.default_rng(0)
    plain = with_gradients(deepcopy(ours))
    step = TapedClicks(ours, Device(torch.device("cpu"), Meter()))
    for size in (17, 17, 1, 17):
        samples = np.zeros(size, SAMPLE)
        samples["label"], samples["dense"] = random.integers(2, size=size), random.random((size, 3))
        dense, labels = (torch.tensor(samples[name].tolist()) for name in ("dense", "label"))
        rows, share = torch.randn(size * 5, 8, requires_grad=True), torch.rand(())
        with using_triton(triton), torch.autocast("cpu", dtype, enabled=dtype is not None):
            loss = click_loss(plain(dense, rows.view(size, 5, 8)), labels)
            found = step(samples, rows.detach(), share)
        loss.backward(share)
        torch.testing.assert_close(
            [*found, *(parameter.grad for parameter in ours.parameters())],
            [loss, rows.grad, *(parameter.grad for parameter in plain.parameters())],
            rtol=tolerance,
            atol=tolerance,
        )
        for parameter in (*ours.parameters(), *plain.parameters()):
            parameter.data.sub_(parameter.grad, alpha=0.01)


def test_it_needs_no_kernel_that_the_trial_has_not_compiled(monkeypatch):
    compiled = compile_launches(monkeypatch, 80)
    sizes = {"dense_arch_layer_sizes": (128,), "over_arch_layer_sizes": (256, 1)}
    with torch.device("meta"), using_triton():
        model = with_gradients(Dlrm(3, 26, DlrmConfig(embedding_dim=128, **sizes)))
        rows = torch.empty(37, 26, 128, requires_grad=True)
        click_loss(model(torch.empty(37, 3), rows), torch.empty(37)).backward()
        step = TapedClicks(model, Device(torch.device("cpu"), Meter()))
        step(np.zeros(37, SAMPLE), rows.detach().flatten(0, 1), torch.empty(()))
    assert len(compiled) == 20
    assert compiled[10:] == compiled[:10]


@pytest.mark.parametrize(
    ("dense", "sparse", "labels", "settings"),
    [
        (0, 5, 1, {}),
        (3, 0, 1, {}),
        (3, 64, 1, {}),
        (3, 5, 2, {}),
        (3, 5, 1, {"dropout": 0.1}),
        (3, 5, 1, {"batch_norm": True}),
        (3, 5, 1, {"interaction": "dcn"}),
        (3, 5, 1, {"over_arch_layer_sizes": (1,)}),
    ],
)
def test_a_model_with_other_layers_is_left_to_autograd(dense, sparse, labels, settings):
    assert can_be_taped(Dlrm(3, 5, DlrmConfig(**SIZES)))
    assert not can_be_taped(Dlrm(dense, sparse, DlrmConfig(**SIZES | settings), labels))
