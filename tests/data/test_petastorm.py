"""Runs in petastorm's older pyarrow and numpy, which `make test` installs beside the others."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hpcrec.errors import InputError
from tests.data import test_bags, test_npy, test_nvtabular
from tests.data.one_rank import open_alone, rest_of_an_epoch
from tests.encoded import make_table, write_dataset
from tests.launch import ROOT, SMALL_MODEL, losses, run, summary

OVERLAY = Path(sys.prefix) / "petastorm"
CHANGED = {"undersampling_rate": 0.4, "multi_hot_sizes": (2,) * 26}
# The folder, the URL by which petastorm is given it, and the settings.
WAYS = {
    "uneven": ("un#even", None, {}),
    "changed": ("un#even", None, CHANGED),
    "bags": ("bags", None, {}),
    "nvtabular": ("nvtabular", "memory://bucket/nvtabular", {}),
    "prepared": ("bags", "memory://bucket/bags", {"undersampling_rate": 0.99}),
}


def run_in_overlay(*arguments, ranks=None):
    assert OVERLAY.exists(), "Run `make test`, which installs petastorm."
    return run([sys.executable, *arguments], ranks, PYTHONPATH=f"{ROOT}:{OVERLAY}")


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    """The datasets, and what three ranks read of them."""
    top = tmp_path_factory.mktemp("layouts")
    for name in ("bags", "nvtabular", "npy"):
        (top / name).mkdir()
    uneven = write_dataset(top / "un#even", (310, 5, 5))
    pq.write_table(make_table(0), uneven / "train/part_1.parquet")
    pq.write_table(make_table(1).append_column("a note", [["x"]]), uneven / "train/part_2.parquet")
    test_bags.with_bags(top / "bags", test_bags.BAGS)
    pq.write_table(pa.table({"count": [3, 1]}), top / "bags/vocabulary/cat_0.parquet")
    shutil.copy(top / "bags/vocabulary/cat_0.parquet", top / "bags/vocabulary/cat_1.parquet")
    test_nvtabular.write(top / "nvtabular")
    test_npy.write(top / "npy", {f"day_{i}": 30 for i in range(5)})
    for split in ("train", "validation"):
        (top / "unsigned" / split).mkdir(parents=True)
        table = pa.table({"label": [1], "cat_0": pa.array([1], pa.uint32())})
        for part in range(3):
            pq.write_table(table, top / f"unsigned/{split}/{part}.parquet")

    ways = {name: (url or folder, settings) for name, (folder, url, settings) in WAYS.items()}
    ways |= {"unsigned": ("unsigned", {}), "unknown": ("unknown://bucket", {})}
    ways = {
        name: (at, {**settings, "reader": "petastorm"}) for name, (at, settings) in ways.items()
    }
    ways["npy"] = ("npy", CHANGED)
    run_in_overlay(Path(__file__).with_name("ranks_layouts.py"), top, json.dumps(ways), ranks=3)
    for saved in top.glob("*/hpcrec_*"):
        saved.unlink()
    return top


@pytest.mark.parametrize("way", [*WAYS, "npy"])
def test_three_ranks_read_what_one_does_without_petastorm(top, way):
    folder, _, settings = WAYS.get(way, ("npy", None, CHANGED))
    alone, together = open_alone(top / folder, **settings), np.load(top / f"{way}.npz")
    expected = rest_of_an_epoch(alone)
    assert len(expected) == alone.splits["train"].group_rows.sum() - 4 > 0
    for field in expected.dtype.names:
        assert np.array_equal(together["samples"][field], expected[field])
    assert np.array_equal(together["counts"], alone.most_frequent(10**6).counts)
    assert json.loads(together["digests"].item()) == alone.digests()
    assert (together["uses"] > 0) == (way != "npy")


def test_what_petastorm_cannot_read_is_named(top):
    assert "'cat_0' of uint32. Give --reader pyarrow" in (top / "unsigned.txt").read_text()
    assert "unknown://bucket cannot be opened" in (top / "unknown.txt").read_text()


def test_a_log_prepares_and_trains_alike_with_either_reader(raw_log, tmp_path):
    data = tmp_path / "data"
    train = ["train", *SMALL_MODEL.split(), "--log-every", "1", "--out"]
    commands = [
        ["prepare", "criteo", raw_log, "--out", data, "--split", "0.8,0.1,0.1"],
        [*train, tmp_path / "petastorm", "--dataset-dir", data.as_uri(), "--reader", "petastorm"],
        [*train, tmp_path / "pyarrow", "--dataset-dir", data],
    ]
    script = "import json, sys, pyarrow, hpcrec.cli.main as cli\n"
    script += "assert pyarrow.__version__ == '14.0.2'\n"
    script += "sys.exit(any(map(cli.main, json.loads(sys.argv[1]))))"
    result = run_in_overlay("-c", script, json.dumps(commands, default=str))
    assert "Warning" not in result.stderr
    assert summary(tmp_path / "petastorm")["train"]["samples"] == 3200
    assert np.array_equal(losses(tmp_path / "petastorm"), losses(tmp_path / "pyarrow"))
    assert summary(tmp_path / "petastorm")["test"] == summary(tmp_path / "pyarrow")["test"]


def test_elsewhere_the_flag_gives_the_install_command(encoded):
    with pytest.raises(InputError, match=r"pip install .* envs/requirements-petastorm\.txt"):
        open_alone(encoded, reader="petastorm")
