import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hpcrec.data.clicks.dataset import open_dataset
from hpcrec.data.config import DatasetConfig, ReaderConfig
from hpcrec.errors import InputError
from tests.data.one_rank import WORLD, open_alone, read_all
from tests.encoded import make_table, with_value
from tests.log import logged

NAMES = ["label", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]
TABLE = make_table(400).rename_columns(NAMES)
VALUES = TABLE.to_pandas().to_numpy()


def write(folder, table=TABLE, validation="valid", **settings):
    """As NVTabular does: columns in the order of their text, and side files."""
    table = table.select(sorted(table.column_names))
    for split, parts in {"train": (0, 1, 2), validation: (3,)}.items():
        (folder / split).mkdir()
        for part in parts:
            path = folder / split / f"part_{part}.parquet"
            pq.write_table(table.slice(part * 100, 100), path, 30, **settings)
        listed = "".join(f"/where/it/was/{split}/part_{part}.parquet\n" for part in parts)
        (folder / split / "_file_list.txt").write_text(f"{len(parts)}\n{listed}")
        (folder / split / "_metadata.json").write_text("{}")
        (folder / split / "schema.pbtxt").write_text("feature {}")
        pq.write_metadata(table.schema, folder / split / "_metadata")
    return folder


@pytest.mark.parametrize("validation", ["valid", "val", "validation", "Valid"])
@pytest.mark.parametrize("statistics", [True, False])
def test_output_is_read_with_the_sizes_that_it_needs(tmp_path, validation, statistics):
    dataset = open_alone(write(tmp_path, validation=validation, write_statistics=statistics))
    assert dataset.schema.table_sizes == tuple(VALUES[:, 14:].max(axis=0) + 1)
    samples = np.concatenate([read_all(dataset), read_all(dataset, "validation")])
    assert np.array_equal(np.c_[samples["label"], samples["dense"], samples["ids"]], VALUES)
    assert dataset.splits["test"].group_rows.sum() == 0


def test_either_flag_and_a_file_url_name_the_folder(tmp_path):
    (folder := tmp_path / "a b#c").mkdir()
    expected = read_all(open_alone(write(folder)))
    config = DatasetConfig(in_memory_binary_criteo_path=folder.as_uri())
    assert np.array_equal(read_all(open_dataset(config, ReaderConfig(), 0, WORLD)), expected)
    with pytest.raises(InputError, match="--reader petastorm"):
        open_alone("memory://data")


def test_a_split_may_be_one_file_with_few_features_and_lists(tmp_path):
    table = pa.table({"c2": [[1, 7], []], "C1": [2, 0], "LABEL": [1.0, 0.0], "user": ["a", "b"]})
    pq.write_table(table, tmp_path / "train.parquet")
    pq.write_table(with_value(table, "c2", 1, [1, 2, 3]), tmp_path / "valid.parquet")
    for settings in ({}, {"num_embeddings_per_feature": (3, 8)}):
        dataset = open_alone(tmp_path, **settings)
        assert dataset.schema.table_sizes == (3, 8)
        assert read_all(dataset)["ids"].tolist() == [[2, 1, 7, -1], [0, -1, -1, -1]]
    assert sorted(zip(*dataset.most_frequent(9), strict=True)) == [
        (0, 0, 1), (0, 2, 1), (1, 1, 1), (1, 7, 1)
    ]  # fmt: skip


def test_numeric_features_alone_open_twice(tmp_path):
    write(tmp_path, TABLE.select(NAMES[:3]))
    (tmp_path / "test.parquet").write_text("Not a split, since the others are folders")
    for _ in range(2):
        dataset = open_alone(tmp_path)
        assert np.array_equal(read_all(dataset)["dense"], VALUES[:300, 1:3])
        assert len(dataset.most_frequent(9).ids) == 0


def test_the_list_chooses_and_orders_the_files(tmp_path):
    elsewhere = (write(tmp_path) / "train/part_0.parquet").rename(tmp_path / "moved.parquet")
    text = f"\ufeff2\r\n./train/part_2.parquet\r\n\r\n{elsewhere} \r\n"
    (tmp_path / "train/_file_list.txt").write_text(text)
    with logged() as said:
        ids = read_all(open_alone(tmp_path))["ids"]
    assert np.array_equal(ids, np.r_[VALUES[200:300, 14:], VALUES[:100, 14:]])
    assert "leaves out 1 of the Parquet files beside it, such as part_1" in said[0]


def test_the_list_does_not_change_what_earlier_releases_read(encoded):
    (encoded / "train/_file_list.txt").write_text("1\ngone.parquet\n")
    assert len(read_all(open_alone(encoded))) == 1000


def rewritten(table):
    return lambda train: pq.write_table(table, train / "part_0.parquet")


def listing(text):
    return lambda train: (train / "_file_list.txt").write_text(text)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda train: (train / "part_1.parquet").unlink(), "lists .*part_1.parquet but there is"),
        (listing(""), "_file_list.txt is empty"),
        (listing("3\npart_0.parquet\n"), "announces 3 files and lists 1"),
        (listing("a/part_0.parquet\nb/part_0.parquet"), "b/part_0.parquet twice"),
        (lambda train: shutil.copytree(train, train.with_name("val")), "are both validation"),
        (rewritten(TABLE.drop_columns("C7")), "no columns named C7"),
        (rewritten(TABLE.drop_columns("I13")), "part_1.parquet has a feature too many: i13"),
        (rewritten(TABLE.select(["label"])), "hpcrec prepare table"),
        (rewritten(with_value(TABLE, "C3", 5, -2)), "row 6: C3 has id -2"),
        (rewritten(with_value(TABLE, "C3", 5, 2**50)), "row 6: .*more than any table holds"),
        (rewritten(with_value(TABLE, "C3", 5, np.inf)), "row 6: C3 has id inf"),
    ],
)
def test_faults_are_named(tmp_path, damage, message):
    damage(write(tmp_path) / "train")
    with pytest.raises(InputError, match=message):
        open_alone(tmp_path)
