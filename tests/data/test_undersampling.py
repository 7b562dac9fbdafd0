import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hpcrec.data.clicks.dataset import open_dataset
from hpcrec.data.config import DatasetConfig, ReaderConfig
from tests.data.one_rank import WORLD, open_alone, read_all
from tests.data.test_npy import write
from tests.encoded import make_table


@pytest.fixture(params=["parquet", "npy"])
def numbered(request, encoded, tmp_path):
    if request.param == "npy":
        return write(tmp_path, {"day_0": 19_000, "day_1": 1000, "day_2": 50})
    table = make_table(20_000).set_column(1, "int_0", pa.array(np.arange(20_000.0)))
    pq.write_table(table, encoded / "train/part_0.parquet", 9000)
    return encoded


@pytest.mark.parametrize("rate", [0, 0.3])
def test_all_clicks_and_a_share_of_the_rest_train(numbered, rate):
    plain, dataset = open_alone(numbered), open_alone(numbered, undersampling_rate=rate)
    whole, kept = read_all(plain), read_all(dataset)
    numbers = kept["dense"][:, 0].astype(int)
    assert len(kept) == dataset.splits["train"].group_rows.sum()
    assert (np.diff(numbers) > 0).all()
    assert np.array_equal(kept["ids"], whole["ids"][numbers])
    assert kept["label"].sum() == whole["label"].sum()
    assert np.sum(kept["label"] == 0) / np.sum(whole["label"] == 0) == pytest.approx(rate, abs=0.02)
    assert np.array_equal(read_all(dataset, "validation"), read_all(plain, "validation"))
    assert dataset.digests()["training_files"] != plain.digests()["training_files"]
    assert dataset.digests()["encoding"] == plain.digests()["encoding"]


def test_the_seed_chooses_the_rows(encoded):
    def kept(seed):
        config = DatasetConfig(encoded, undersampling_rate=0.5)
        return read_all(open_dataset(config, ReaderConfig(), seed, WORLD))["dense"].tolist()

    assert kept(1) == kept(1) != kept(2)


def test_a_rate_of_one_changes_nothing(encoded):
    assert open_alone(encoded, undersampling_rate=1).digests() == open_alone(encoded).digests()
