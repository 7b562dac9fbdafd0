import numpy as np
import pytest

from hpcrec.embedding.keys import (
    PARTITIONED,
    IdColumns,
    deduplicate,
    number_keys,
    owners_of,
    pack_keys,
    renumber,
    route,
)


def test_keys_of_different_tables_never_collide():
    ids = np.array([[0, 0], [2**31 - 1, 5], [2**40 - 1, 2**40 - 1]])
    assert len(np.unique(pack_keys(np.arange(2), ids))) == 6
    assert pack_keys(np.array([3]), np.array([7], np.int32)).tolist() == [3 * 2**40 + 7]


@pytest.mark.parametrize("seed", range(30))
def test_each_distinct_key_goes_once_to_its_owner(seed):
    random = np.random.default_rng(seed)
    ranks, rows = int(random.integers(1, 12)), random.choice([0, 1, 2, 50, 3000])
    sizes = np.where(random.random(5) < random.choice([0, 0.5, 1]), 7, 0)  # Of replicated tables.
    ids = random.zipf(1.2, (rows, 5)) % np.where(sizes, sizes, 2 ** (40 - 9 * (seed % 2)))
    keys = pack_keys(np.arange(5), ids).ravel()
    first_rows = np.where(sizes, np.cumsum(sizes) - sizes, PARTITIONED)
    distinct, numbers = number_keys(keys, first_rows, sizes.sum())
    for kind in (np.int64, np.int32)[: 1 + (ids.max(initial=0) < 2**31)]:
        columns = IdColumns(np.arange(5), np.pad(ids, 1).astype(kind)[1:-1, 1:-1])
        np.testing.assert_equal(number_keys(columns, first_rows, sizes.sum()), (distinct, numbers))
    outgoing, places, counts = route(distinct, ranks)
    if places is not None:
        renumber(numbers, places, sizes.sum())
    replicated = pack_keys(np.flatnonzero(sizes)[:, None], np.arange(7)).ravel()
    assert np.array_equal(np.sort(outgoing), np.setdiff1d(keys, replicated))
    assert np.array_equal(np.concatenate([replicated, outgoing])[numbers], keys)
    assert np.array_equal(owners_of(outgoing, ranks), np.repeat(np.arange(ranks), counts))


@pytest.mark.parametrize("stride", [1, 2**40, pow(0x9E3779B97F4A7C15, -1, 2**64)])
def test_distinct_keys_keep_the_order_of_first_use_however_they_collide(stride):
    ids = np.random.default_rng(0).integers(5000, size=20_000).astype(np.uint64)
    keys = (ids * np.uint64(stride)).view(np.int64)
    distinct, places = deduplicate(keys)
    assert distinct.tolist() == list(dict.fromkeys(keys.tolist()))
    assert np.array_equal(distinct[places], keys)


@pytest.mark.parametrize("stride", [1, 8, 2**20])
def test_owners_are_balanced_whatever_the_ids(stride):
    shares = np.bincount(owners_of(np.arange(80_000) * stride, 8))
    assert np.abs(shares - 10_000).max() < 500
