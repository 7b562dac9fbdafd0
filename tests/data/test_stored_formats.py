"""Datasets that earlier releases wrote. Never write these fixtures again."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest

from hpcrec.comm.world import World
from hpcrec.data.config import DatasetConfig, ReaderConfig
from hpcrec.data.dataset import open_dataset


@pytest.mark.parametrize(("name", "rows"), [("format_1", [60, 5, 5])])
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
