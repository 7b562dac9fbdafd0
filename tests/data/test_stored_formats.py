"""Datasets that earlier releases wrote. Never write these fixtures again."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest

from hpcrec.cli.main import main
from hpcrec.comm.world import World
from hpcrec.data.clicks.dataset import open_dataset
from hpcrec.data.config import DatasetConfig, ReaderConfig
from hpcrec.schema import NO_ID


@pytest.mark.parametrize(("name", "rows"), [("format_1", [60, 5, 5]), ("format_2", [8, 1, 1])])
def test_a_stored_dataset_opens_whole(name, rows):
    folder = Path(__file__).parent / name
    dataset = open_dataset(DatasetConfig(dataset_dir=folder), ReaderConfig(), 0, World.alone())
    for (split, source), count in zip(dataset.splits.items(), rows, strict=True):
        (samples,) = source.read(0)
        stored = pq.read_table(folder / split)
        assert len(samples) == count
        assert samples["label"].tolist() == stored["label"].to_pylist()
        assert samples["dense"][:, 0].tolist() == stored["int_0"].to_pylist()
        assert samples["ids"][:, 0].tolist() == stored["cat_0"].to_pylist()
    assert dataset.most_frequent(1000).counts.max() > 1


def test_version_2_keeps_its_bags_and_how_to_read_more_rows(tmp_path):
    folder = Path(__file__).parent / "format_2"
    dataset = open_dataset(DatasetConfig(dataset_dir=folder), ReaderConfig(), 0, World.alone())
    (samples,) = dataset.splits["train"].read(0)
    bags = [[one for one in row if one != NO_ID] for row in samples["ids"][:, 1:].tolist()]
    assert bags == pq.read_table(folder / "train")["cat_1"].to_pylist()
    (log := tmp_path / "new.csv").write_text("y;price;user;tags\n1;2,5;U0;b/new\n")
    flags = ["--extend", str(folder), "--out", str(tmp_path / "out"), "--split", "1"]
    assert main(["prepare", "table", str(log), *flags]) == 0
    (row,) = pq.read_table(tmp_path / "out/train").to_pylist()
    assert (row["cat_0"], row["cat_1"]) == (2, [3, 5])
