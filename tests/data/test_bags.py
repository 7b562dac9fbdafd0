from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hpcrec.data.clicks import frequencies
from hpcrec.data.clicks.manifest import CategoricalFeature, DenseFeature, Manifest, Part
from hpcrec.data.loader.source import RandomSource
from hpcrec.errors import InputError
from hpcrec.schema import SPLITS, Schema
from tests.data.one_rank import open_alone, read_all
from tests.data.test_frequencies import counted
from tests.encoded import SIZES

BAGS = [[2, 3, 2], [], [4], None, [0, 1]]
MULTI_HOT = (3, 1, 2, 40) * 6 + (1, 5)


def prepared_from(folder, columns, categorical, counts=(), **more):
    table = pa.table({"label": [0, 1, 0, 1, 1], **columns})
    for split in SPLITS:
        (folder / split).mkdir()
        pq.write_table(table, folder / split / "part_0.parquet", 2)
    (folder / "vocabulary").mkdir()
    for feature, column in zip(categorical, counts, strict=False):
        pq.write_table(pa.table({"count": column}), folder / f"vocabulary/{feature.name}.parquet")
    dense = [DenseFeature(name, 0, 1) for name in columns if name.startswith("int")]
    splits = {split: [Part("part_0.parquet", 5)] for split in SPLITS}
    Manifest("table", [], dense, categorical, 1, None, splits, **more).write(folder)
    return folder


def with_bags(folder, bags, kind=pa.list_):
    features = [CategoricalFeature("cat_0", 5, bag_size=3), CategoricalFeature("cat_1", 9)]
    columns = {"cat_0": pa.array(bags, kind(pa.int32())), "cat_1": [8, 7, 6, 5, 4]}
    return open_alone(prepared_from(folder, columns, features))


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list])
def test_lists_become_padded_bags(tmp_path, kind):
    samples = read_all(with_bags(tmp_path, BAGS, kind))
    assert samples["dense"].shape == (5, 0)
    assert samples["ids"].tolist() == [
        [2, 3, 2, 8], [-1, -1, -1, 7], [4, -1, -1, 6], [-1, -1, -1, 5], [0, 1, -1, 4]
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("bag", "message"),
    [([1, 5], "has id 5"), ([-1], "has id -1"), ([1, None], "is null"), ([1] * 4, "has 4 ids")],
)
def test_a_bad_bag_is_named_with_its_row(tmp_path, bag, message):
    with pytest.raises(InputError, match=f"row 4: cat_0 {message}"):
        read_all(with_bags(tmp_path, [[1], [], [], bag, [2]]))


def test_a_dataset_may_have_no_categorical_features(tmp_path):
    dataset = open_alone(prepared_from(tmp_path, {"int_0": [1.0, 2, 3, 4, 5]}, []))
    assert read_all(dataset)["dense"][:, 0].tolist() == [1, 2, 3, 4, 5]
    assert len(dataset.most_frequent(9).ids) == 0


def test_frequent_ids_are_found_anywhere_in_an_extended_vocabulary(tmp_path, monkeypatch):
    monkeypatch.setattr(frequencies, "_UNORDERED_ROWS", 7)
    counts = np.random.default_rng(0).permutation(100)
    feature = CategoricalFeature("cat_0", 100)
    prepared_from(tmp_path, {"cat_0": [1] * 5}, [feature], [counts], extends=[[50]])
    assert counted(tmp_path, 3) == {(0, i): counts[i] for i in np.argsort(counts)[-3:]}


def test_random_bags_stay_within_their_tables():
    ids = next(RandomSource(Schema((), ("a", "b"), (2, 5), (3, 1)), 500, (0,)).read(0))["ids"]
    assert ids.max(axis=0).tolist() == [1, 1, 1, 4]


def open_derived(folder, **settings):
    return open_alone(folder, num_embeddings_per_feature=tuple(SIZES), **settings)


def test_derived_bags_follow_from_the_id_and_have_true_frequencies(encoded):
    plain, dataset = open_derived(encoded), open_derived(encoded, multi_hot_sizes=MULTI_HOT)
    one_hot, samples = read_all(plain), read_all(dataset)
    assert np.array_equal(samples[["label", "dense"]], one_hot[["label", "dense"]])
    expected = Counter()
    for table, bags in enumerate(np.split(samples["ids"], np.cumsum(MULTI_HOT)[:-1], axis=1)):
        assert np.array_equal(bags[:, 0], one_hot["ids"][:, table])
        assert len(np.unique(bags, axis=0)) == len(np.unique(bags[:, 0]))
        assert bags.min() >= 0 and bags.max() < SIZES[table]
        expected.update((table, value) for value in bags.ravel().tolist())
    tables, ids, counts = dataset.most_frequent(10**9)
    assert dict(zip(zip(tables, ids, strict=True), counts, strict=True)) == expected
    assert len(dataset.most_frequent(50).ids) == 50
    assert dataset.digests()["encoding"] != plain.digests()["encoding"]


@pytest.mark.parametrize("distribution", ["uniform", "pareto"])
def test_derived_ids_spread_as_numpy_draws_them(encoded, distribution):
    settings = {"multi_hot_sizes": MULTI_HOT, "multi_hot_distribution_type": distribution}
    added = np.unique(read_all(open_derived(encoded, **settings))["ids"][:, 6:46], axis=0)[:, 1:]
    random = np.random.default_rng(0)
    drawn = random.pareto(0.25, 10**5) if distribution == "pareto" else random.random(10**5) * 2e4
    for border in (1, 10, 1000, 10_000):
        assert np.mean(added < border) == pytest.approx(np.mean(drawn % 20_000 < border), abs=0.02)


def test_multi_hot_sizes_must_fit_the_dataset(encoded):
    with pytest.raises(InputError, match=r"has 2 sizes\. Give 26"):
        open_derived(encoded, multi_hot_sizes=(2, 2))
