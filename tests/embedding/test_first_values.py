import numpy as np
from scipy.stats import kstest

from hpcrec.embedding.config import RowLayout
from hpcrec.embedding.initializer import RowInitializer, default_scales
from hpcrec.embedding.keys import pack_keys

KEYS = pack_keys(np.arange(2), np.arange(2000)[:, None]).T


def make(keys, seed=0, optimizer="sgd"):
    return RowInitializer(RowLayout(16, optimizer), default_scales([4, 10_000]), seed).make(
        keys.copy()
    )


def test_uniform_within_each_tables_scale():
    for keys, scale in zip(KEYS, (0.5, 0.01), strict=True):
        rows = make(keys)
        assert kstest(rows.ravel(), "uniform", (-scale, 2 * scale)).pvalue > 1e-3
        assert np.abs(np.corrcoef(rows.T) - np.eye(16)).max() < 0.1


def test_depend_on_seed_and_key_alone():
    rows = make(KEYS[0])
    assert np.array_equal(make(KEYS[0][::-7]), rows[::-7])
    assert np.array_equal(make(KEYS[0], optimizer="adagrad"), np.pad(rows, ((0, 0), (0, 16))))
    assert not (make(KEYS[0], seed=1) == rows).all(axis=1).any()
