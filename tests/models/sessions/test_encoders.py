"""SASRec and HSTU on packed tokens, against their papers' equations on one sequence at a time."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.functional import layer_norm, silu

from hpcrec.models.sessions.config import HstuConfig, SasrecConfig
from hpcrec.models.sessions.hstu import HSTU, NORM_EPSILON
from hpcrec.models.sessions.inputs import SequenceFeatures, SequenceInputs
from hpcrec.models.sessions.rng import Draw
from hpcrec.models.sessions.sasrec import SASRec
from tests.models.sessions.small import CPU

WIDTH, HEADS, SPAN = 8, 2, 9
LENGTHS = np.array([3, 0, 1, 7, 2, 2, 5])


def plain_sasrec(model, tokens, barred):
    tokens = events = tokens + model.positions[: len(tokens)].flip(0)
    for block in model.blocks:
        layer = torch.nn.TransformerEncoderLayer(WIDTH, HEADS, WIDTH, 0, norm_first=True).double()
        layer.self_attn.in_proj_weight = block.query_key_value.weight
        layer.self_attn.out_proj, layer.linear1 = block.output, block.first
        layer.linear2, layer.norm1 = block.second, block.attention_norm
        layer.norm2 = block.feed_forward_norm
        tokens = layer(tokens, barred)
    states, places = model.norm(tokens), range(len(tokens))
    if model.history is None:
        return states
    buckets = [[int(2 * math.log2(1 + abs(i - j))) for j in places] for i in places]
    weights = model.history.log_weights(states).gather(1, torch.tensor(buckets)).exp()
    return states + (weights * ~barred) @ events


def plain_hstu(model, tokens, barred):
    places = range(len(tokens))
    for layer in model.layers:
        normed = layer_norm(tokens, [WIDTH], eps=NORM_EPSILON)
        gate, *others = silu(layer.gate_query_key_value(normed)).chunk(4, 1)
        bias = layer.distance_bias[
            torch.tensor([[SPAN - 1 + i - j for j in places] for i in places])
        ]
        heads = zip(*(values.chunk(HEADS, 1) for values in others), strict=True)
        attended = torch.cat([(silu(q @ k.T + bias) * ~barred / SPAN) @ v for q, k, v in heads], 1)
        tokens = tokens + layer.output(layer_norm(attended, [WIDTH], eps=NORM_EPSILON) * gate)
    return model.norm(tokens)


ENCODERS = {"sasrec": (SASRec, SasrecConfig, plain_sasrec), "hstu": (HSTU, HstuConfig, plain_hstu)}
ENCODERS["summed"] = SASRec, partial(SasrecConfig, history_sum=True), plain_sasrec


def built(name, causal):
    torch.manual_seed(0)
    kind, config, _ = ENCODERS[name]
    features = SequenceFeatures(width=WIDTH, max_length=SPAN, causal=causal)
    model = kind(features, config(layers=2, heads=HEADS, dropout=0.3)).double()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.4)

    def encode(tokens, lengths, queries=None, draw=None):
        queries = np.arange(len(tokens)) if queries is None else queries
        given = {"host_lengths": lengths, "queries": queries, "device": CPU, "draw": draw}
        return model(SequenceInputs(packed=tokens, features=features, **given))

    return model, encode, torch.randn(LENGTHS.sum(), WIDTH, dtype=torch.float64)


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("name", ENCODERS)
def test_states_and_gradients_are_the_papers(name, causal):
    model, encode, tokens = built(name, causal)
    sequences = filter(len, tokens.split(LENGTHS.tolist()))
    barred = torch.full((SPAN, SPAN), causal).triu(1)
    plain = ENCODERS[name][2]
    expected = torch.cat([plain(model, own, barred[: len(own), : len(own)]) for own in sequences])
    found, queries = encode(tokens, LENGTHS), np.array([2, 3, 6, 19])
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(encode(tokens, LENGTHS, queries), expected[queries])
    weights = list(model.parameters())
    gradients = (torch.autograd.grad((x * tokens).sum(), weights) for x in (found, expected))
    torch.testing.assert_close(*gradients)
    assert encode(tokens[:0], LENGTHS[1:2]).shape == (0, WIDTH)


@pytest.mark.parametrize("name", ENCODERS)
def test_dropout_follows_the_sample_and_not_its_batch(name):
    _, encode, tokens = built(name, causal=True)
    whole = encode(tokens, LENGTHS, draw=Draw(3, 5, np.arange(7)))
    alone = [
        encode(own, LENGTHS[[number]], draw=Draw(3, 5, np.array([number])))
        for number, own in enumerate(tokens.split(LENGTHS.tolist()))
    ]
    torch.testing.assert_close(whole, torch.cat(alone))
    assert not torch.allclose(whole, encode(tokens, LENGTHS))
