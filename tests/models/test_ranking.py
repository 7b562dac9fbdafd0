"""The ranking models beside FuxiCTR's, DeepCTR's and TorchRec's results on the same weights."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from hpcrec.models.inputs import Features, inputs_of, tensors_of
from hpcrec.models.layers import fusion
from hpcrec.models.ranking.cross_kernels import cross_network
from hpcrec.models.ranking.deepfm import DeepFm
from tests.models.ranking_cases import CASES, NAMES, build, results

PEERS = json.loads(Path(__file__).with_name("peers.json").read_text())  # See record_peers.py.


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("compiled", [True, False])
def test_it_equals_an_independent_implementation(case, compiled, monkeypatch):
    monkeypatch.setattr(fusion, "_MAX_THREADS", 1000 * compiled)  # A GPU takes the other path.
    _, model, inputs = build(case)
    for name, own in results(model, lambda: model(inputs), lambda: inputs.embeddings.grad).items():
        assert np.ptp(PEERS[case][name]) > 0.01
        np.testing.assert_allclose(own.detach(), PEERS[case][name], rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("count", [0, 1])
def test_it_trains_on_one_sample_or_none(case, count):
    _, model, inputs = build(case)
    logits = model(inputs_of(*(each[:count] for each in tensors_of(inputs))))
    assert logits.shape == ((count,) if CASES[case][3] == 1 else (count, 2))
    logits.sum().backward()
    assert all(one.grad.isfinite().all() for one in model.parameters() if one.numel())


def test_each_label_of_deepfm_starts_as_a_deepfm_of_its_own():
    config, alone, inputs = build("deepfm")
    features = Features(dense=2, names=NAMES, embedding_dim=config.row_width, labels=("a", "b"))
    both, state = DeepFm(features, config), alone.state_dict()
    state |= {
        name: torch.cat([0 * state[name], state[name]]) for name in ("head.weight", "head.bias")
    }
    both.load_state_dict(state | {"term_weights": both.term_weights})
    torch.testing.assert_close(both(inputs)[:, 1], alone(inputs))


@pytest.mark.parametrize("width", [13, 16])
def test_the_compiled_cross_layers_have_autograds_gradients(width):
    torch.manual_seed(0)
    layers = torch.nn.ModuleList(torch.nn.Linear(width, width) for _ in range(3))
    plain = first = torch.randn(5, width, requires_grad=True)
    for layer in layers:
        plain = plain + first * layer(plain)
    compiled, upstream = cross_network(first, list(layers)), torch.randn(5, width)
    torch.testing.assert_close(compiled, plain)
    leaves = [first, *layers.parameters()]
    gradients = [torch.autograd.grad(one, leaves, upstream) for one in (compiled, plain)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)
