import importlib
import sys

import pytest
import torch
from torch.testing import assert_close
from torchrec import DataType, EmbeddingBagConfig, KeyedJaggedTensor, PoolingType
from torchrec.optim.keyed import CombinedOptimizer, KeyedOptimizerWrapper

import hpcrec
from hpcrec.torchrec import CachedEmbeddingBagCollection
from tests.api import scenarios
from tests.launch import ROOT, assert_one_error, run


@pytest.mark.parametrize("scenario", scenarios.WITHOUT_FILES)
def test_alone(scenario):
    scenario()


def test_cache_and_lookahead_change_nothing(tmp_path):
    scenarios.cache_and_lookahead_change_nothing(tmp_path)


def test_a_resumed_run_equals_an_undisturbed_one(tmp_path):
    scenarios.a_resumed_run_equals_an_undisturbed_one(tmp_path)
    assert len(list((tmp_path / "checkpoints").iterdir())) == 2


def test_two_ranks_match_torchrec_and_end_together_and_one_goes_on_from_them(tmp_path):
    script = ROOT / "tests/api/ranks_scenarios.py"
    result = run([sys.executable, script, tmp_path], ranks=2, check=False)
    assert_one_error(result, 2, "'d' has the id 100", "9 rows")
    expected = torch.load(tmp_path / "weights.pt", weights_only=True)
    assert_close(scenarios.resumed(tmp_path / "saved"), expected, atol=1e-4, rtol=0)


def test_torchrecs_ways_to_give_an_optimizer():
    def wrapped(parameters):
        named = {str(number): parameter for number, parameter in enumerate(parameters)}
        return CombinedOptimizer([KeyedOptimizerWrapper(named, scenarios.SGD)])

    scenarios.assert_trains_alike(*scenarios.twins(), wrapped)


def test_a_batch_that_changes_after_the_lookahead_saw_it_gets_its_new_rows(monkeypatch):
    _, theirs, bags = scenarios.twins()
    collected, bags_of = [], bags._bags_of
    monkeypatch.setattr(bags, "_bags_of", lambda one: collected.append(one) or bags_of(one))
    for number, data in enumerate(bags.lookahead(map(scenarios.batch, range(5)))):
        hpcrec.sum_over_ranks(torch.zeros(()))  # Waits for the lookahead.
        if number == 3:
            data.sparse_features.values().zero_()
        assert_close(
            bags(data.sparse_features).values(), theirs.bags(data.sparse_features).values()
        )
    assert len(collected) == 5 + 1


def test_huge_tables_start_at_once_and_refuse_only_to_be_made_whole():
    tables = [EmbeddingBagConfig(10**9, 1024, "a")]
    bags = CachedEmbeddingBagCollection(tables, device=torch.device("meta"), cache_rows=10)
    assert bags.embedding_bag_configs() == tables and not bags.is_weighted()
    features = KeyedJaggedTensor(["a"], torch.tensor([10**9 - 1]), lengths=torch.tensor([0, 1]))
    assert bags(features)["a"].any(1).tolist() == [False, True]
    with pytest.raises(hpcrec.InputError, match=r"4,096.0 GB.*hpcrec.save_checkpoint"):
        bags.state_dict()
    tables[0].init_fn = torch.nn.init.normal_
    with pytest.raises(hpcrec.InputError, match=r"init_fn.*weight_init_min"):
        CachedEmbeddingBagCollection(tables, cache_rows=10)


@pytest.mark.parametrize(
    ("keys", "values", "lengths", "message"),
    [
        (["a"], [5], [1], "'a' has the id 5, outside its table of 5 rows"),
        (["a"], [-1], [1], "'a' has the id -1"),
        (["b"], [1], [1], "'a' is missing"),
        (["a"], [1.0], [1], "must be integers"),
        (["a"], [1], [2], "lengths do not fit"),
        (["a"], [1], [2, -1], "lengths do not fit"),
        (["a"], [1, 2], [1], "lengths do not fit"),
    ],
)
def test_bad_features_are_named(keys, values, lengths, message):
    bags = CachedEmbeddingBagCollection([EmbeddingBagConfig(5, 4, "a")])
    features = KeyedJaggedTensor(keys, torch.tensor(values), lengths=torch.tensor(lengths))
    with pytest.raises(hpcrec.InputError, match=message):
        bags(features)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({}, "has no weights"),
        ({"weights": torch.ones(3)}, r"2 ids have weights of shape \[3\]"),
        ({"inverse_indices": (["a"], torch.tensor([[0, 1, 1]]))}, "inverse_indices"),
    ],
)
def test_bad_weights_and_deduplicated_batches_are_named(more, message):
    bags = CachedEmbeddingBagCollection([EmbeddingBagConfig(5, 4, "a")], is_weighted=True)
    with pytest.raises(hpcrec.InputError, match=message):
        bags(KeyedJaggedTensor(["a"], torch.tensor([1, 2]), lengths=torch.tensor([1, 1]), **more))


@pytest.mark.parametrize(
    ("copies", "settings", "weighted", "message"),
    [
        (2, {}, False, "two tables are named 'a'"),
        (0, {}, False, "no tables"),
        (1, {"data_type": DataType.FP16}, False, "FP32"),
        (1, {"pooling": PoolingType.MEAN}, True, "without is_weighted"),
    ],
)
def test_bad_tables_are_named(copies, settings, weighted, message):
    with pytest.raises(hpcrec.InputError, match=message):
        CachedEmbeddingBagCollection([EmbeddingBagConfig(5, 4, "a", **settings)] * copies, weighted)


def test_without_torchrec_the_import_names_the_install_command(monkeypatch):
    monkeypatch.delitem(sys.modules, "hpcrec.torchrec")
    monkeypatch.setitem(sys.modules, "torchrec.modules.embedding_configs", None)
    with pytest.raises(ImportError, match="pip install --no-deps") as caught:
        importlib.import_module("hpcrec.torchrec")
    pins = (ROOT / "envs/requirements-torchrec.txt").read_text().split()
    assert next(pin for pin in pins if pin.startswith("torchrec==")) in str(caught.value)
