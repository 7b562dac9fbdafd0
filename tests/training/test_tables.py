"""Bags, shardings and smaller tables in whole runs. `--device cuda` is the stand-in device."""

import re

import numpy as np
import pytest

from hpcrec.cli.main import main
from tests.launch import SMALL_MODEL, probabilities, summary
from tests.training.plain_bags import BATCH, RATE, SMALLER, train_plainly, write_bags
from tests.training.test_second_device import launch, same, seen

PLAIN = f"--global-batch-size {BATCH} --learning-rate {RATE} --dense-backend mpi --cache-rows 150"
PLAIN += " --unseen-rate 0"
SMALL = f"{PLAIN} {SMALLER} --epochs 2"
FIRST_EPOCH = f"{PLAIN} {SMALLER} --sharding column --device cuda"


@pytest.fixture(scope="module")
def bags(tmp_path_factory):
    return write_bags(tmp_path_factory.mktemp("bags"))


@pytest.fixture(scope="module")
def two(bags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    runs = {
        "plain": f"{PLAIN} --sharding column",
        "small": SMALL,
        "uncached": SMALL.replace("--cache-rows 150", "--no-cache") + " --sharding table",
        "first epoch": FIRST_EPOCH,
        "moved": FIRST_EPOCH,
        # The same folder, so this resumes.
        "moved/.": f"{SMALL} --sharding table --device cuda --store-dir {folder}",
        "16 bits": f"{SMALL} --store-precision fp16 --sharding column --device cuda",
        "clipped": f"{SMALL} --clip-grad-norm 0.01",
        "clipped columns": f"{SMALL} --clip-grad-norm 0.01 --sharding column --device cuda",
    }
    return launch(2, bags, folder, {name: (flags, {}) for name, flags in runs.items()})


@pytest.fixture(scope="module")
def one(bags, two, tmp_path_factory):
    start = str(two["first epoch"])
    runs = {
        "plain": (f"{PLAIN} --device cuda", {}),
        "small": (f"{SMALL} --sharding table", {}),
        "moved": (SMALL, {"start": start}),
        "other model": (f"{SMALL} --qr-collisions 5", {"start": start, "may_fail": True}),
        "row-wise": ("--sharding column --optimizer rowwise-adagrad", {"may_fail": True}),
    }
    return launch(None, bags, tmp_path_factory.mktemp("one"), runs)


@pytest.mark.parametrize(("name", "epochs"), [("plain", 1), ("small", 2), ("moved", 2)])
def test_one_and_two_ranks_equal_plain_pytorch(bags, one, two, name, epochs):
    expected = train_plainly(bags, name != "plain", epochs)
    for runs in (one, two):
        np.testing.assert_allclose(probabilities(runs[name]), expected, atol=1e-6, rtol=0)
        assert summary(runs[name])["cache"]["evictions"] > 0
        assert summary(runs[name])["cache"]["rows"] == 150
        assert summary(runs[name])["restarts"] == (name == "moved")


@pytest.mark.parametrize("name", ["uncached", "moved"])
def test_sharding_cache_device_and_a_restart_change_no_bit(two, name):
    assert same(two[name], two["small"])


def test_the_sharding_changes_no_bit_of_a_clipped_step(two):
    assert same(two["clipped columns"], two["clipped"]) and not same(two["clipped"], two["small"])


def test_a_16_bit_store_changes_only_the_last_digits(two):
    difference = np.abs(probabilities(two["16 bits"]) - probabilities(two["small"])).max()
    assert 0 < difference < 1e-3


@pytest.mark.parametrize(
    ("name", "words"),
    [("other model", "--qr-collisions was 4, and is now 5"), ("row-wise", "needs whole rows")],
)
def test_refusals(one, name, words):
    assert seen(one[name])["status"] == 2
    assert words in seen(one[name])["errors"]


@pytest.mark.parametrize(("name", "sharding"), [("small", "row"), ("uncached", "table")])
def test_the_plan_foretells_each_ranks_load(bags, two, capsys, name, sharding):
    flags = f"--dataset-dir {bags} {SMALL_MODEL} {SMALL} --sharding {sharding} --ranks 2"
    assert main(["plan", *flags.split()]) == 0
    output, run = capsys.readouterr().out, summary(two[name])
    rows, keys = np.array(re.findall(r"Rank \d: (\d+) rows.* (\d+) keys", output), int).T
    assert rows.sum() == 7 + 225 + 300 + 4
    served = [rank["keys"] for rank in run["load_by_rank"]]
    np.testing.assert_allclose(keys / keys.sum(), np.divide(served, sum(served)), atol=0.1)
    if sharding == "row":
        assert int(re.search(r"--cache-rows (\d+)", output)[1]) >= 150
