import json
import shutil
import threading
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hpcrec.data.clicks.dataset import open_dataset
from hpcrec.data.config import DatasetConfig, ReaderConfig
from hpcrec.data.loader import order
from hpcrec.errors import InputError
from tests.data.one_rank import WORLD, batches, open_alone, read_all
from tests.encoded import SIZES, make_table, with_value


def open_encoded(folder):
    return open_alone(folder, num_embeddings_per_feature=tuple(SIZES))


def cast(table, **kinds):
    return table.cast(pa.schema({f.name: kinds.get(f.name, f.type) for f in table.schema}))


SPELLINGS = {
    "clean": lambda table: table,
    "upper case": lambda table: table.rename_columns([n.upper() for n in table.column_names]),
    "reordered": lambda table: table.select(table.column_names[::-1]),
    "extra column": lambda table: table.add_column(0, "note", pa.array(["x"] * len(table))),
    "other types": lambda table: cast(
        table, label=pa.bool_(), int_3=pa.float64(), cat_0=pa.uint8(), cat_1=pa.float64()
    ),
    "pandas category": lambda table: table.set_column(14, "cat_0", table[14].dictionary_encode()),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_encoded_parquet_is_read_as_it_is(encoded, spelling):
    table = make_table(1000)
    pq.write_table(SPELLINGS[spelling](table), encoded / "train/part_0.parquet")
    (encoded / "train/._part_0.parquet").write_text("left by a file manager")
    samples, expected = read_all(open_encoded(encoded)), table.to_pandas().to_numpy()
    assert np.array_equal(samples["label"], expected[:, 0])
    assert np.array_equal(samples["dense"], expected[:, 1:14])
    assert np.array_equal(samples["ids"], expected[:, 14:])


@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize(
    ("column", "value", "kind", "message"),
    [
        ("label", 2, None, "the label is 2, not 0 or 1"),
        ("label", 0.5, None, "the label is 0.5"),
        ("label", None, None, "label is null"),
        ("cat_2", 50, None, "cat_2 has id 50, outside its table of 50 rows"),
        ("cat_2", 2**32 + 1, None, "cat_2 has id 4294967297"),
        ("cat_2", 2**63 + 1, pa.uint64(), "cat_2 has id 9223372036854775809"),
        ("cat_2", -1, None, "cat_2 has id -1"),
        ("cat_2", 1.5, None, "cat_2 has id 1.5"),
        ("cat_2", None, None, "cat_2 is null"),
        ("int_4", float("nan"), None, "int_4 is nan"),
        ("int_4", 1e300, None, r"int_4 is 1e\+300"),
    ],
)
def test_a_bad_value_is_named_with_its_file_and_row(
    encoded, column, value, kind, message, statistics
):
    table = with_value(make_table(1000), column, 641, value, kind)
    pq.write_table(table, encoded / "train/part_0.parquet", 300, write_statistics=statistics)
    with pytest.raises(InputError, match=f"part_0.parquet, row 642: {message}"):
        read_all(open_encoded(encoded))


def test_a_bad_id_among_the_test_rows_is_found_before_training(encoded):
    pq.write_table(with_value(make_table(9), "cat_0", 4, 3), encoded / "test/part_0.parquet")
    with pytest.raises(InputError, match="cat_0 has id 3"):
        open_encoded(encoded)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop_columns("cat_25"), "no columns named cat_25"),
        (lambda table: table.append_column("Label", table[0]), "2 columns named label"),
        (lambda table: table.append_column("cat_26", table[0]), "a feature too many: cat_26"),
        (lambda table: cast(table, cat_3=pa.string()), "cat_3 holds string.*hpcrec prepare"),
    ],
)
def test_wrong_columns_are_named(encoded, change, message):
    pq.write_table(change(make_table(10)), encoded / "train/part_1.parquet")
    with pytest.raises(InputError, match=f"part_1.parquet.*{message}"):
        open_encoded(encoded)


def test_linked_folders_and_files_without_a_suffix_are_read(encoded):
    (encoded / "train/day_1").symlink_to(encoded / "validation")
    pq.write_table(make_table(7), encoded / "train/000000_0")
    (encoded / "train/README").write_text("Notes")
    assert len(read_all(open_encoded(encoded))) == 1000 + 150 + 7
    (encoded / "train/loop").symlink_to(encoded / "train")
    with pytest.raises(InputError, match="already read"):
        open_encoded(encoded)


def test_random_data_of_any_length_starts_alike():
    def first_batch(steps):
        reader = ReaderConfig(global_batch_size=20_000, limit_train_batches=steps)
        dataset = open_dataset(DatasetConfig(num_embeddings=9), reader, 0, WORLD)
        assert dataset.splits["train"].group_rows.sum() == 20_000 * steps
        return next(batches(dataset, global_batch_size=20_000)).samples

    assert np.array_equal(first_batch(10**9), first_batch(1))
    assert set(first_batch(1)["ids"].ravel()) == set(range(9))


def test_table_sizes_must_be_given_for_every_feature(encoded):
    with pytest.raises(InputError, match=r"has 2 sizes\. Give 26"):
        open_alone(encoded, num_embeddings_per_feature=(5, 5))


def test_only_the_test_split_is_optional(encoded):
    shutil.rmtree(encoded / "test")
    assert open_encoded(encoded).splits["test"].group_rows.sum() == 0
    (encoded / "validation").rename(encoded / "dev")
    with pytest.raises(InputError, match=r"validation has no Parquet files"):
        open_encoded(encoded)


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def raise_version(path):
    path.write_text(json.dumps({**json.loads(path.read_text()), "version": 99}))


def interrupt(path):
    path.unlink()
    path.with_name(".preparing").mkdir()


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("test/part_0.parquet", lambda path: path.unlink(), "part_0.parquet is missing"),
        ("test/part_0.parquet", halve, "part_0.parquet is truncated"),
        ("test/part_0.parquet", lambda p: pq.write_table(pq.read_table(p)[:9], p), "has 9 rows"),
        ("vocabulary/cat_3.parquet", halve, "cat_3.parquet is truncated"),
        ("manifest.json", halve, "manifest.json is truncated"),
        ("manifest.json", raise_version, "version 99.*Upgrade"),
        ("manifest.json", interrupt, "half prepared"),
    ],
)
def test_a_damaged_dataset_is_refused(prepared, tmp_path, file, damage, message):
    folder = shutil.copytree(prepared, tmp_path / "copy")
    damage(folder / file)
    with pytest.raises(InputError, match=message):
        open_alone(folder).most_frequent(10)


def test_tables_smaller_than_the_prepared_ones_are_refused(prepared):
    with pytest.raises(InputError, match=r"cat_0 has ids up to \d+, outside a table of 5 rows"):
        open_alone(prepared, num_embeddings=5)


@pytest.mark.parametrize("shuffle", [False, True])
def test_memory_is_bounded_even_within_one_huge_row_group(encoded, monkeypatch, shuffle):
    monkeypatch.setattr(order, "WINDOW_ROWS", 20_000)
    table = pa.concat_tables([make_table(50_000)] * 30)
    pq.write_table(table, encoded / "train/part_0.parquet", len(table))
    dataset, arrow_before, arrow_peak = open_encoded(encoded), pa.total_allocated_bytes(), 0
    tracemalloc.start()
    for _ in batches(dataset, global_batch_size=4096, shuffle_batches=shuffle):
        arrow_peak = max(arrow_peak, pa.total_allocated_bytes() - arrow_before)
    numpy_peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert arrow_peak + numpy_peak < table.nbytes / 4


def test_an_abandoned_pass_leaves_no_thread(encoded):
    def reader_threads():
        return [thread for thread in threading.enumerate() if thread.name.startswith("reader")]

    one_pass = batches(open_encoded(encoded))
    next(one_pass)
    assert reader_threads()
    one_pass.close()
    assert not reader_threads()
