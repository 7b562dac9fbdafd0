import os

import numpy as np
import pytest

from hpcrec.data.clicks import npy
from hpcrec.errors import InputError
from hpcrec.schema import SPLITS
from tests.data.one_rank import open_alone, read_all
from tests.log import logged

KINDS = ("dense", "sparse", "labels")


@pytest.fixture(autouse=True)
def small_groups(monkeypatch):
    monkeypatch.setattr(npy, "GROUP_ROWS", 16)
    monkeypatch.setattr(npy, "PIECE_ROWS", 7)


def write(folder, rows_by_stem, widths=(13, 26), name="{stem}_{kind}.npy"):
    """The first numeric column numbers the rows, through all the files."""
    random, first = np.random.default_rng(0), 0
    for stem, rows in rows_by_stem.items():
        dense = random.random((rows, widths[0]), np.float32)
        dense[:, 0] = np.arange(first, first := first + rows)
        sparse = random.integers(0, 100, (rows, widths[1]), np.int32)
        labels = random.integers(0, 2, (rows, 1), np.int32)
        for kind, array in zip(KINDS, (dense, sparse, labels), strict=True):
            np.save(folder / name.format(stem=stem, kind=kind), array)
    return folder


def change(path, how):
    np.save(path, how(np.load(path)))


def split_rows(folder, **settings):
    """Checks that the splits hold consecutive rows, each once."""
    dataset = open_alone(folder, **settings)
    rows = [int(dataset.splits[split].group_rows.sum()) for split in SPLITS]
    numbers = [read_all(dataset, s)["dense"][:, 0] for s, n in zip(SPLITS, rows, strict=True) if n]
    assert np.concatenate(numbers).tolist() == list(range(sum(rows)))
    return rows


@pytest.mark.parametrize("mmap_mode", [False, True])
def test_samples_equal_torchrecs(raw_log, tmp_path, mmap_mode):
    from torchrec.datasets.criteo import BinaryCriteoUtils, InMemoryBinaryCriteoIterDataPipe

    lines, sizes = raw_log.read_text().splitlines(keepends=True), tuple(range(5, 2605, 100))
    days = [[str(tmp_path / f"day_{day}_{kind}.npy") for kind in KINDS] for day in range(11)]
    for day, paths in enumerate(days):
        (tmp_path / "day").write_text("".join(lines[day * 21 : (day + 1) * 21]))
        BinaryCriteoUtils.tsv_to_npys(str(tmp_path / "day"), *paths)
    change(days[3][1], lambda ids: ids.astype(np.int32))  # As older releases stored them.
    dataset = open_alone(tmp_path, num_embeddings_per_feature=sizes, mmap_mode=mmap_mode)
    for split, stage in zip(SPLITS, ("train", "val", "test"), strict=True):
        paths = zip(*(days[:-1] if stage == "train" else days[-1:]), strict=True)
        samples = read_all(dataset, split)
        pipe = InMemoryBinaryCriteoIterDataPipe(stage, *paths, len(samples), 0, 1, hashes=sizes)
        (expected,) = pipe
        assert np.array_equal(samples["label"], expected.labels)
        assert np.array_equal(samples["dense"], expected.dense_features)
        assert np.array_equal(samples["ids"].T.ravel(), expected.sparse_features.values())


@pytest.mark.parametrize(
    ("files", "settings", "expected"),
    [
        ({f"day_{i}": 10 for i in range(7)}, {"kaggle": True}, [60, 5, 5]),
        ({"day_0": 20, "day_1": 0, "day_23": 9}, {"allow_missing_days": True}, [20, 5, 4]),
        ({"day_0": 75}, {}, [60, 8, 7]),
        ({"train": 75}, {}, [60, 8, 7]),
        ({"train": 75, "day_0": 5, "day_1": 5}, {"kaggle": True}, [60, 8, 7]),
        ({"train": 40, "test": 21}, {}, [40, 11, 10]),
        ({"train_2": 20, "train_10": 20, "eval_0": 5, "eval_1": 16}, {}, [40, 11, 10]),
        ({"train": 40, "valid": 3, "test": 21}, {}, [40, 3, 21]),
    ],
)
def test_no_row_is_in_two_splits(tmp_path, files, settings, expected):
    assert split_rows(write(tmp_path, files), **settings) == expected


def test_files_beside_the_days_are_not_left_out_silently(tmp_path):
    with logged() as said:
        assert split_rows(write(tmp_path, {"day_0": 20, "day_1": 9})) == [20, 5, 4]
        assert not said
        assert split_rows(write(tmp_path, {"day_0": 20, "day_1": 9, "val": 6})) == [20, 5, 4]
    assert "not those named 'val'" in said[0]
    with pytest.raises(InputError, match="are the same day"):
        open_alone(write(tmp_path, {"day_01": 9}))


def test_kaggles_unlabelled_test_set_is_left_out(tmp_path):
    change(write(tmp_path, {"train": 75, "test": 9}) / "test_labels.npy", lambda a: a * 0 - 1)
    assert split_rows(tmp_path, kaggle=True) == [60, 8, 7]


def test_avazu_has_its_own_features_and_split(tmp_path):
    write(tmp_path, {"Train": 100}, (8, 13), "{kind}_{stem}.npy")
    (tmp_path / "labels_Train.npy").rename(tmp_path / "label_Train.npy")
    (tmp_path / "._dense_Train.npy").write_text("left by a file manager")
    assert split_rows(tmp_path) == [90, 5, 5]
    assert read_all(open_alone(tmp_path))["ids"].shape == (90, 13)


@pytest.mark.parametrize("mmap_mode", [False, True])
@pytest.mark.parametrize(
    "how",
    [
        np.asfortranarray,
        np.squeeze,
        lambda array: array.astype(array.dtype.newbyteorder()),
        lambda array: array.astype(np.float64),
        lambda array: array.astype(np.uint64) if array.dtype.kind == "i" else array,
        lambda array: array.astype(np.int8) if array.dtype.kind == "i" else array,
    ],
)
def test_any_order_and_numeric_type_give_the_same_samples(tmp_path, how, mmap_mode):
    clean = read_all(open_alone(write(tmp_path, {"train": 75})))
    for path in tmp_path.glob("*.npy"):
        change(path, how)
    assert np.array_equal(read_all(open_alone(tmp_path, mmap_mode=mmap_mode)), clean)


def test_sizes_are_found_once_and_again_after_a_change(tmp_path, monkeypatch):
    sparse = write(tmp_path, {"train": 75}) / "train_sparse.npy"
    expected = tuple(np.load(sparse).max(axis=0) + 1)
    assert open_alone(tmp_path).schema.table_sizes == expected
    with monkeypatch.context() as patch:
        patch.setattr(npy, "find_sizes", lambda *_: pytest.fail("Read again"))
        assert open_alone(tmp_path).schema.table_sizes == expected
    change(sparse, lambda ids: -ids.astype(np.int64) - 1)
    dataset = open_alone(tmp_path)
    assert dataset.schema.table_sizes == (2**32,) * 26
    assert np.array_equal(read_all(dataset)["ids"], np.load(sparse)[:60].astype(np.uint32))


def test_counts_follow_the_table_sizes(tmp_path):
    write(tmp_path, {"train": 75})
    for size in (50, 3):
        dataset = open_alone(tmp_path, num_embeddings=size)
        tables, ids, counts = dataset.most_frequent(10**6)
        expected = np.bincount(read_all(dataset)["ids"][:, 4])
        assert np.array_equal(np.bincount(ids[tables == 4], counts[tables == 4]), expected)


def with_value(value, kind=float):
    def spoil(array):
        array = array.astype(kind)
        array[11, -1] = value
        return array

    return lambda path: change(path, spoil)


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("dense", lambda path: path.unlink(), "day_1_dense.npy is missing"),
        ("dense", lambda path: os.truncate(path, 300), "day_1_dense.npy is truncated"),
        ("dense", lambda path: os.truncate(path, 40), "day_1_dense.npy is truncated"),
        ("dense", lambda path: os.truncate(path, 0), "day_1_dense.npy is truncated"),
        ("dense", lambda path: path.write_bytes(path.read_bytes() * 2), "goes on after its 20"),
        ("dense", lambda path: change(path, lambda a: a.astype(object)), "not an array of numbers"),
        ("dense", lambda path: change(path, lambda a: a[1:]), "day_1_dense.npy has 19 rows"),
        ("dense", with_value(np.nan), "day_1_dense.npy, row 12: a numeric value is nan"),
        ("sparse", lambda path: change(path, lambda a: a.astype(str)), "holds <U"),
        ("sparse", lambda path: change(path, lambda a: a[:, 1:]), r"have \(13, 25\) columns"),
        ("sparse", with_value(1.5), "row 12: cat_25 has id 1.5"),
        ("sparse", with_value(2**30, np.float32), "that float32 holds exactly"),
        ("sparse", with_value(2**63, np.uint64), "Give --num-embeddings"),
        ("labels", with_value(-1), "day_1_labels.npy, row 12: the label is -1"),
        ("labels", lambda path: change(path, lambda a: a.repeat(2, 1)), "has 2 columns"),
        ("labels", lambda path: path.with_name("day_1_label.npy").touch(), "for the same rows"),
        ("labels", lambda path: write(path.parent, {"day_5": 1}), "lacks the files of day_3"),
    ],
)
def test_bad_files_are_named(tmp_path, file, damage, message):
    damage(write(tmp_path, {f"day_{i}": 20 for i in range(3)}) / f"day_1_{file}.npy")
    with pytest.raises(InputError, match=message):
        read_all(open_alone(tmp_path))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train": 9, "all": 9}, "named 'all', which tells no split"),
        ({"test": 9}, "lacks train_dense.npy"),
        ({"train": 0}, "have no rows"),
        ({"day_6": 9, "day_7": 9}, "Drop --kaggle"),
    ],
)
def test_unclear_folders_are_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        open_alone(write(tmp_path, files), kaggle=True)
