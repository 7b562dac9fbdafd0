"""Checks for any number of ranks. Each rank also trains TorchRec's twin on the whole batch."""

import functools
from typing import NamedTuple

import pytest
import torch
from torch.distributed.optim import _apply_optimizer_in_backward
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.testing import assert_close
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor, PoolingType
from torchrec.models.dlrm import DLRM, DLRM_DCN, DLRM_Projection
from torchrec.optim.rowwise_adagrad import RowWiseAdagrad

import hpcrec
from hpcrec.torchrec import CachedEmbeddingBagCollection

SGD = functools.partial(torch.optim.SGD, lr=0.3)
# In another order than the tables', and with one that no table uses.
FEATURES = {"d": 9, "unused": 10**9, "b": 300, "a": 300, "c": 40}
SAMPLES = 13


def configs(widths=(8, 8, 8, 8), mean=True):
    pooling = PoolingType.MEAN if mean else PoolingType.SUM
    return [
        EmbeddingBagConfig(300, widths[0], "shared", feature_names=["a", "b"]),
        EmbeddingBagConfig(40, widths[1], "mean", feature_names=["c"], pooling=pooling),
        EmbeddingBagConfig(9, widths[2], "d"),
        *(EmbeddingBagConfig(50, w, "again", feature_names=["c"]) for w in widths[3:]),
    ]


class Batch(NamedTuple):
    dense: torch.Tensor
    sparse_features: KeyedJaggedTensor
    labels: torch.Tensor


def batch(seed, whole=False, samples=SAMPLES):
    """Every third has exactly one id in each bag. The others have empty bags too."""
    random = torch.Generator().manual_seed(seed)
    dense, labels = torch.rand(samples, 4, generator=random), torch.arange(samples) % 2.0
    lengths = torch.randint(4, (len(FEATURES), samples), generator=random)
    lengths = lengths if seed % 3 else torch.ones_like(lengths)
    ids = [torch.randint(size, (samples, 3), generator=random) for size in FEATURES.values()]
    weights = torch.rand(len(FEATURES), samples, 3, generator=random)
    own = slice(None) if whole else slice(hpcrec.rank(), None, hpcrec.world_size())
    used = torch.arange(3) < lengths[:, own, None]
    features = KeyedJaggedTensor(
        list(FEATURES),
        torch.stack(ids)[:, own][used],
        weights[:, own][used].requires_grad_(),
        lengths[:, own].reshape(-1).int(),
    )
    return Batch(dense[own], features, labels[own])


class Custom(torch.nn.Module):
    def __init__(self, bags):
        super().__init__()
        self.bags = bags
        width = sum(c.embedding_dim * len(c.feature_names) for c in bags.embedding_bag_configs())
        self.head = torch.nn.Linear(4 + width, 1)

    def forward(self, dense, features):
        return self.head(torch.cat([dense, self.bags(features).values().tanh()], 1))


def cached(make=Custom, widths=(8, 4, 6, 8), weighted=False, seed=0, **cache):
    torch.manual_seed(seed)
    bags = CachedEmbeddingBagCollection(configs(widths, not weighted), weighted, **cache)
    return make(bags), bags


def twins(make=Custom, widths=(8, 4, 6, 8), weighted=False):
    ours, bags = cached(make, widths, weighted, cache_rows=20)  # Fewer than a batch has.
    theirs = make(EmbeddingBagCollection(configs(widths, not weighted), weighted))
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs, bags


def loss_of(model, data):
    logits = model(data.dense, data.sparse_features).squeeze(1)
    return binary_cross_entropy_with_logits(logits, data.labels, reduction="sum") / SAMPLES


def plain_step(model, optimizer, take, summed, data):
    optimizer.zero_grad()
    loss_of(model, data).backward()
    summed()
    optimizer.step()


def train(model, optimizer, step=plain_step, seeds=range(6), bags=None, whole=False):
    take = functools.partial(batch, whole=whole)
    data = map(take, seeds)
    for one in bags.lookahead(data) if bags else data:
        step(model, optimizer, take, lambda: whole or hpcrec.sum_gradients(model), one)
    return model.state_dict()


def assert_trains_alike(ours, theirs, bags, optimizer=SGD, step=plain_step, tolerance=1e-6):
    before = ours.state_dict()
    expected = train(theirs, optimizer(theirs.parameters()), step, whole=True)
    trained = train(ours, optimizer(ours.parameters()), step, bags=bags)
    assert_close(trained, expected, atol=tolerance, rtol=1e-5)
    assert all((trained[name] != before[name]).any() for name in before if "embedding_b" in name)


def torchrecs_models_train_unchanged():
    for make in (
        lambda bags: DLRM(bags, 4, [16, 8], [16, 1]),
        lambda bags: DLRM_DCN(bags, 4, [16, 8], [16, 1], 2, 4),
        lambda bags: DLRM_Projection(bags, 4, [16, 8], [16, 1], [16], [16]),
    ):
        ours, theirs, _ = twins(make, (8, 8, 8))
        assert_trains_alike(ours, theirs, None)


def outputs_and_the_gradient_of_weights_are_torchrecs():
    for weighted in (False, True):
        _, theirs, bags = twins(weighted=weighted)
        for seed in (0, 1):
            features, same = batch(seed).sparse_features, batch(seed).sparse_features
            result, expected = bags(features), theirs.bags(same)
            assert result.keys() == expected.keys() == ["a", "b", "c@mean", "d", "c@again"]
            assert_close(result.to_dict(), expected.to_dict())
            if weighted:
                (result.values().square().sum() + expected.values().square().sum()).backward()
                assert_close(features.weights().grad, same.weights().grad)
    assert_trains_alike(*twins(weighted=True))


def rows_follow_the_optimizer():
    adagrad = functools.partial(torch.optim.Adagrad, lr=0.05, eps=1e-3, lr_decay=0.1)
    assert_trains_alike(*twins(), adagrad)

    def rowwise(parameters):
        return RowWiseAdagrad(list(parameters)[:-2], lr=0.05, eps=1e-3)  # Without the head.

    assert_trains_alike(*twins(), rowwise)
    assert_trains_alike(*twins(), in_backward)


def in_backward(parameters):
    """As TorchRec's dlrm_main.py does."""
    *rows, weight, bias = parameters
    _apply_optimizer_in_backward(torch.optim.Adagrad, rows, {"lr": 0.05, "eps": 1e-3})
    return SGD([weight, bias])


def _decaying_and_clipped(model, optimizer, take, summed, data):
    optimizer.zero_grad(set_to_none=False)
    loss_of(model, data).backward()
    summed()
    assert torch.nn.utils.clip_grad_norm_(model.parameters(), 0.02) > 0.02
    optimizer.step()
    optimizer.param_groups[0]["lr"] *= 0.7


def _two_forwards(model, optimizer, take, summed, data):
    optimizer.zero_grad()
    (loss_of(model, data) + loss_of(model, take(50))).backward()
    summed()
    optimizer.step()


def _accumulating(model, optimizer, take, summed, data):
    optimizer.zero_grad()
    loss_of(model, take(60)).backward()
    model.zero_grad()  # That one must leave no trace.
    loss_of(model, data).backward()
    loss_of(model, take(61, samples=1)).backward()  # Leaves other ranks an empty batch.
    summed()
    optimizer.step()


def _with_other_forwards(model, optimizer, take, summed, data):
    optimizer.zero_grad()
    loss_of(model, take(70))
    loss = loss_of(model, data)
    with torch.inference_mode():
        loss_of(model, take(71))
    loss.backward()
    summed()
    loss_of(model, take(72))
    optimizer.step()


def any_order_of_passes_gives_torchrecs_result():
    adagrad = functools.partial(torch.optim.Adagrad, lr=0.05, eps=1e-3)
    assert_trains_alike(*twins(), SGD, _decaying_and_clipped)
    for step in (_two_forwards, _accumulating, _with_other_forwards):
        assert_trains_alike(*twins(), adagrad, step)


def cache_and_lookahead_change_nothing(folder):
    results = []
    caches = [{}, {"cache_rows": 0}, {"cache_ratio": 0.6}, {"cache_rows": 150, "store_dir": folder}]
    for cache in caches:
        for ahead in (False, True):
            model, bags = cached(**cache)
            optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
            for step in (plain_step, _decaying_and_clipped, _accumulating):
                result = train(model, optimizer, step, range(4), bags if ahead else None)
            results.append(result)
    for result in results[1:]:
        assert_close(result, results[0], atol=0, rtol=0)


def a_resumed_run_equals_an_undisturbed_one(folder):
    """Leaves a checkpoint of three steps in the folder, and returns the weights after six."""
    model, bags = cached(cache_rows=50)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for number, data in enumerate(bags.lookahead(map(batch, range(6))), 1):
        plain_step(model, optimizer, None, lambda: hpcrec.sum_gradients(model), data)
        if number <= 3:
            hpcrec.save_checkpoint(folder, model, optimizer.state_dict())
    assert_close(resumed(folder), model.state_dict(), atol=0, rtol=0)
    return model.state_dict()


def resumed(folder):
    model, _ = cached(seed=1)
    optimizer = torch.optim.Adam(model.parameters())
    optimizer.load_state_dict(hpcrec.load_checkpoint(folder, model))
    return train(model, optimizer, seeds=range(3, 6))


def weights_come_from_torchrec_and_from_init_fn():
    ours, _ = cached()
    theirs = Custom(EmbeddingBagCollection(configs((8, 4, 6, 8))))
    ours.load_state_dict(theirs.state_dict())
    assert_close(ours.state_dict(), theirs.state_dict(), atol=0, rtol=0)
    name = "bags.embedding_bags.d.weight"
    ours.load_state_dict({name: torch.ones(9, 6)}, strict=False)
    assert_close(ours.state_dict(), theirs.state_dict() | {name: torch.ones(9, 6)}, atol=0, rtol=0)
    with pytest.raises(RuntimeError, match=r"(?s)Missing.*Unexpected.*size mismatch"):
        ours.load_state_dict({name: torch.ones(9, 5), "bags.other": torch.ones(1)})

    tables = [
        EmbeddingBagConfig(900, 4, "default"),
        EmbeddingBagConfig(900, 4, "range", weight_init_min=2.0, weight_init_max=5.0),
        EmbeddingBagConfig(900, 4, "normal", init_fn=lambda weight: weight.normal_(7, 2)),
    ]
    default, ranged, normal = CachedEmbeddingBagCollection(tables).state_dict().values()
    assert_close(torch.stack(default.aminmax()), torch.tensor([-1, 1]) / 30, atol=1e-3, rtol=0)
    assert_close(torch.stack(ranged.aminmax()), torch.tensor([2.0, 5.0]), atol=0.02, rtol=0)
    assert_close(torch.stack(torch.std_mean(normal)), torch.tensor([2.0, 7.0]), atol=0.15, rtol=0)
    draw = torch.randint(1 << 30, ())
    assert hpcrec.sum_over_ranks(draw) == draw * hpcrec.world_size(), "the generators differ"


WITHOUT_FILES = [
    torchrecs_models_train_unchanged,
    outputs_and_the_gradient_of_weights_are_torchrecs,
    rows_follow_the_optimizer,
    any_order_of_passes_gives_torchrecs_result,
    weights_come_from_torchrec_and_from_init_fn,
]
