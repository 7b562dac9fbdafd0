from collections import Counter

import pyarrow.parquet as pq
import pytest

from hpcrec.data.clicks import frequencies
from tests.data.one_rank import open_alone
from tests.encoded import SIZES, make_table


def true_counts(folder):
    table = pq.read_table(folder / "train")
    return Counter((i, value) for i in range(26) for value in table[f"cat_{i}"].to_pylist())


def counted(folder, limit=10**9, **settings):
    tables, ids, counts = open_alone(folder, **settings).most_frequent(limit)
    return dict(zip(zip(tables, ids, strict=True), counts, strict=True))


@pytest.fixture
def count(encoded):
    return lambda **settings: counted(encoded, num_embeddings_per_feature=tuple(SIZES), **settings)


def test_a_prepared_dataset_gives_its_stored_counts(prepared):
    expected = true_counts(prepared)
    assert counted(prepared) == expected
    top = counted(prepared, 50)
    assert list(top.values()) == [count for _, count in expected.most_common(50)]
    assert top.items() <= expected.items()
    assert counted(prepared, 0) == {}


def test_encoded_ids_are_counted_once_and_again_after_a_change(encoded, count, monkeypatch):
    assert count() == true_counts(encoded)
    with monkeypatch.context() as patch:
        patch.delattr(frequencies, "_count")
        assert count() == true_counts(encoded)
        assert len(count(limit=5)) == 5
    pq.write_table(make_table(77, seed=9), encoded / "train/part_1.parquet")
    assert count() == true_counts(encoded)
    (encoded / frequencies.SAVED_COUNTS).write_text("damaged")
    assert count() == true_counts(encoded)


@pytest.mark.parametrize("fraction", [0, 0.001, 0.25, 0.6, 1])
def test_a_fraction_counts_that_many_rows(encoded, count, fraction):
    sample, whole = count(freq_sample_fraction=fraction), true_counts(encoded)
    assert sum(sample.values()) == 26 * 1000 * fraction
    assert all(number <= whole[key] for key, number in sample.items())


def test_a_read_only_dataset_is_counted_all_the_same(encoded, count, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(frequencies, "write_parquet", refuse)  # No file mode would stop root.
    assert count() == true_counts(encoded)
    assert sorted(path.name for path in encoded.iterdir()) == ["test", "train", "validation"]
