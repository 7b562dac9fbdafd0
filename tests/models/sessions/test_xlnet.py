"""The packed layers against transformers' XLNet on padded batches."""

import numpy as np
import pytest
import torch
from transformers import XLNetConfig, XLNetModel

from hpcrec.models.sessions.bins import lay_out
from hpcrec.models.sessions.config import XlnetConfig
from hpcrec.models.sessions.inputs import SequenceFeatures
from hpcrec.models.sessions.rng import Dropout
from hpcrec.models.sessions.xlnet import NORM_EPSILON, XLNet
from tests.models.sessions.small import CPU

WIDTH, HEADS, SPAN = 12, 3, 7
LENGTHS = np.array([2, 7, 3, 1, 3, 6, 2, 2])


def twins(own, theirs):
    """Our weight, their weight, and how to view theirs as ours."""
    for layer, other in zip(own.layers, theirs.layer, strict=True):
        attention, forward = other.rel_attn, other.ff
        for name, letter in {"query": "q", "key": "k", "value": "v", "distance": "r"}.items():
            yield getattr(layer, name).weight, getattr(attention, letter), lambda w: w.flatten(1).T
        yield layer.output.weight, attention.o, lambda w: w.flatten(1)
        yield layer.content_bias, attention.r_w_bias, lambda w: w[:, None]
        yield layer.distance_bias, attention.r_r_bias, lambda w: w[:, None]
        for module, twin in (
            (layer.attention_norm, attention.layer_norm),
            (layer.widen, forward.layer_1),
            (layer.narrow, forward.layer_2),
            (layer.feed_forward_norm, forward.layer_norm),
        ):
            yield module.weight, twin.weight, lambda w: w
            yield module.bias, twin.bias, lambda w: w


@pytest.mark.parametrize("every", [1, 3], ids=["all tokens", "some tokens"])
@pytest.mark.parametrize("causal", [False, True])
def test_outputs_and_gradients_equal_those_of_transformers(causal, every):
    torch.manual_seed(0)
    sizes = {"d_model": WIDTH, "n_layer": 2, "n_head": HEADS, "d_inner": 4 * WIDTH}
    theirs = XLNetModel(
        XLNetConfig(vocab_size=3, dropout=0.0, layer_norm_eps=NORM_EPSILON, **sizes)
    )
    own = XLNet(
        SequenceFeatures(width=WIDTH, max_length=SPAN, causal=False), XlnetConfig(heads=HEADS)
    )
    pairs = list(twins(own, theirs))
    assert len(pairs) == len(list(own.parameters()))
    with torch.no_grad():
        for weight, twin, view in pairs:
            weight.copy_(view(twin.normal_(std=0.5)))

    padded = torch.randn(len(LENGTHS), SPAN, WIDTH)
    real = torch.arange(SPAN) < torch.from_numpy(LENGTHS)[:, None]
    later = torch.ones(len(LENGTHS), SPAN, SPAN).triu(1) if causal else None
    queries = np.arange(0, LENGTHS.sum(), every)
    expected = theirs(inputs_embeds=padded, attention_mask=real.float(), perm_mask=later)
    expected = expected.last_hidden_state[real][queries]
    found = own.encode(padded[real], lay_out(LENGTHS, queries, SPAN, causal, CPU), Dropout())
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)

    direction = torch.randn_like(found)
    found.backward(direction)
    expected.backward(direction)
    for weight, twin, view in pairs:
        torch.testing.assert_close(weight.grad, view(twin.grad), atol=1e-4, rtol=1e-4)
