import pytest
import torch
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.models.dlrm import DLRM

from hpcrec.models.config import DlrmConfig
from hpcrec.models.dlrm import Dlrm


@pytest.mark.parametrize(
    ("features", "config"),
    [(26, DlrmConfig()), (1, DlrmConfig(5, (5,), (7, 1))), (18, DlrmConfig(19, (3, 19), (9, 1)))],
)
def test_outputs_and_gradients_equal_torchrec(features, config):
    torch.manual_seed(0)
    names, batch = [f"f{i}" for i in range(features)], 33
    tables = EmbeddingBagCollection(
        [EmbeddingBagConfig(9, config.embedding_dim, name, feature_names=[name]) for name in names]
    )
    layers = list(config.dense_arch_layer_sizes), list(config.over_arch_layer_sizes)
    theirs, ours = DLRM(tables, 13, *layers), Dlrm(13, features, config)
    their_dense = [*theirs.dense_arch.parameters(), *theirs.over_arch.parameters()]
    for own, their in zip(ours.parameters(), their_dense, strict=True):
        assert own.shape == their.shape
        own.data.copy_(their)
    their_rows = [tables.embedding_bags[name].weight for name in names]
    our_rows = [rows.detach().clone().requires_grad_() for rows in their_rows]

    dense, ids = torch.randn(batch, 13), torch.randint(9, (features, batch))
    lengths = torch.ones(ids.numel(), dtype=torch.int32)
    expected = theirs(dense, KeyedJaggedTensor.from_lengths_sync(names, ids.flatten(), lengths))
    logits = ours(dense, torch.stack([rows[i] for rows, i in zip(our_rows, ids, strict=True)], 1))
    torch.testing.assert_close(logits, expected.squeeze(1))

    upstream = torch.randn(batch)
    logits.backward(upstream)
    expected.squeeze(1).backward(upstream)
    for own, their in zip([*ours.parameters(), *our_rows], their_dense + their_rows, strict=True):
        torch.testing.assert_close(own.grad, their.grad)


def test_an_empty_share_gives_zero_gradients():
    model = Dlrm(13, 26, DlrmConfig())
    model(torch.empty(0, 13), torch.empty(0, 26, 64, requires_grad=True)).sum().backward()
    assert not any(parameter.grad.any() for parameter in model.parameters())


@pytest.mark.parametrize("low", [torch.bfloat16, torch.float16])
def test_autocast_gives_float32_gradients(low):
    torch.manual_seed(0)
    model = Dlrm(13, 3, DlrmConfig(5, (5,), (7, 1)))
    dense, embedded = torch.randn(4, 13), torch.randn(4, 3, 5, requires_grad=True)
    leaves = [embedded, *model.parameters()]
    expected = torch.autograd.grad(model(dense, embedded).sum(), leaves)
    with torch.autocast("cpu", low):
        logits = model(dense, embedded)
    assert logits.dtype == low
    gradients = torch.autograd.grad(logits.sum(), leaves)
    torch.testing.assert_close(gradients, expected, rtol=0.05, atol=0.05)
