"""Each kind of failure under mpirun: one message, no traceback, and no rank left waiting."""

import pyarrow.parquet as pq
import pytest

from tests.encoded import SIZES_FLAG, make_table, with_value
from tests.launch import HPCREC, SMALL_MODEL, assert_one_error, run


@pytest.fixture
def train(encoded, tmp_path):
    def fail(flags=""):
        flags = f"{SIZES_FLAG} {SMALL_MODEL} --batch-size 10 --warmup-ratio 0 {flags}".split()
        command = [*HPCREC, "train", "--dataset-dir", encoded, "--out", tmp_path / "run", *flags]
        result = run(command, ranks=2, check=False)
        assert not (tmp_path / "run/summary.json").exists()
        return result

    return fail


def test_a_truncated_file_that_only_rank_1_opens(train, encoded):
    path = encoded / "train/part_1.parquet"
    path.write_bytes((encoded / "train/part_0.parquet").read_bytes()[:5000])
    assert_one_error(train(), 2, path, "truncated")


def test_an_id_outside_its_table_in_the_middle_of_training(train, encoded):
    table = with_value(make_table(6000), "cat_1", 5950, 1234)
    pq.write_table(table, encoded / "train/part_0.parquet", 100, write_statistics=False)
    result = train("--log-every 1")
    assert_one_error(result, 2, "row 5951", "cat_1", "1234")
    assert "step 200/" in result.stdout


def test_a_loss_that_turns_nan(train):
    assert_one_error(train("--learning-rate 1e30"), 1, "NaN", "step 2", "--learning-rate")


def test_a_last_dense_layer_unequal_to_the_embedding_dimension(train):
    assert_one_error(train("--embedding-dim 32"), 2, "has 8 units", "dimension is 32")


@pytest.mark.parametrize("flag", ["--store-dir", "--profile-dir"])
def test_a_folder_that_cannot_be_made(train, encoded, flag):
    assert_one_error(train(f"{flag} {encoded}/train/part_0.parquet/below"), 2, flag)


def test_a_gpu_that_is_not_there(train):
    assert_one_error(train("--device cuda"), 2, "no usable GPU")
