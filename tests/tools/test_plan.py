import re
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest

from hpcrec.cli.main import main
from hpcrec.tools.plan import estimate, keys_in_use
from tests.encoded import SIZES_FLAG, write_dataset
from tests.launch import summary, train_many

FLAGS = f"{SIZES_FLAG} --embedding-dim 128 --dense-arch-layer-sizes 128 --over-arch-layer-sizes 1"
FLAGS += " --global-batch-size 200 --cache-rows 3000 --device cpu"


def planned(capsys, flags):
    assert main(["plan", *flags.split()]) == 0
    output = capsys.readouterr().out
    return lambda before: re.search(f"{before} ?([\\d,.]+|none)", output)[1].replace(",", "")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data"), (20_000, 100, 100))


def test_the_plan_foretells_a_run(dataset, tmp_path, capsys):
    figure = planned(capsys, f"--dataset-dir {dataset} {FLAGS} --ranks 2")
    assert sorted(path.name for path in dataset.iterdir()) == ["test", "train", "validation"]
    run = train_many(2, dataset, tmp_path, {"run": FLAGS}, cold=True)["run"]
    cache = summary(run)["cache"]
    assert cache["rows_needed"] <= int(figure("--cache-rows")) < 1.3 * cache["rows_needed"]
    assert int(figure("hit rate")) == pytest.approx(100 * cache["hit_rate"], abs=10)
    saved = sum(path.stat().st_size for path in run.glob("checkpoints/*/*")) / 2e9
    assert float(figure("Checkpoint:")) == pytest.approx(saved, rel=0.1)
    host = summary(run)["peak_memory_bytes"] / 2e9
    assert float(figure("Host memory:")) == pytest.approx(host, rel=0.25)
    assert (figure("Device memory:"), figure("--ntasks=")) == ("none", "2")


def test_values_that_are_hidden_get_no_row_and_vocabularies_take_disk(prepared, tmp_path, capsys):
    flags = f"--dataset-dir {prepared} --embedding-dim 8 --dense-arch-layer-sizes 8 --device cpu"
    flags += " --over-arch-layer-sizes 1 --batch-size 1000 --optimizer sgd"
    run = train_many(None, prepared, tmp_path, {"run": flags})["run"]
    saved = sum(path.stat().st_size for path in run.glob("checkpoints/*/rows_*")) / (8 + 4 * 8)
    figure = planned(capsys, flags)
    assert int(figure("uses about")) == pytest.approx(saved, rel=0.02)
    assert saved < 0.8 * int(figure("Tables:"))
    kept = sum(path.stat().st_size for path in run.glob("for_export/vocabulary/*"))
    given = SimpleNamespace(location=prepared, reader="pyarrow")
    assert estimate._vocabulary_bytes(SimpleNamespace(dataset=given)) == kept > 0


@pytest.mark.parametrize(("sampled", "error"), [(20_000, 0), (2_000, 0.25)])
def test_the_rows_in_use(dataset, capsys, monkeypatch, sampled, error):
    monkeypatch.setattr(keys_in_use, "SAMPLED_ROWS", sampled)
    table = pq.read_table(dataset / "train")
    used = sum(len(np.unique(table[f"cat_{i}"])) for i in range(26))
    figure = planned(capsys, f"--dataset-dir {dataset} {FLAGS}")
    assert int(figure("uses about")) == pytest.approx(used, rel=error)


def test_the_hit_rate_of_flat_ids_is_the_cached_share(capsys):
    figure = planned(capsys, "--cache-ratio 0.3 --limit-train-batches 2000")
    assert int(figure("hit rate")) == pytest.approx(30, abs=3)


def test_tables_far_larger_than_this_machine(capsys):
    flags = "--num-embeddings 1000000000 --limit-train-batches 100000 --batch-size 4096 --ranks 8"
    figure = planned(capsys, f"{flags} --optimizer sgd --store-dir /none --host-memory 10G")
    cached = 26e9 * 0.01 / 8 * 256 / 1e9
    assert cached < float(figure("Device memory:")) < cached + 2
    assert float(figure("--store-dir:")) > 26e9 / 8 * 256 / 1e9
    assert (figure("--nodes="), figure("gpu:")) == ("2", "4")
    assert int(figure("--mem=")) > 4 * float(figure("Host memory:"))


@pytest.mark.parametrize(
    ("flags", "rows"), [("", 3 * 256 * 26), ("--cache-ratio 0.01", 26 * 10**7)]
)
def test_a_vast_default_cache_shrinks_to_the_datasets_ids(capsys, flags, rows):
    flags += " --limit-train-batches 1 --limit-val-batches 1 --limit-test-batches 1"
    assert int(planned(capsys, f"--num-embeddings 1000000000 {flags}")("Cache:")) == rows


@pytest.mark.parametrize("gigabytes", [16, 80])
def test_auto_fills_the_gpu_that_the_plan_is_told_of(capsys, gigabytes):
    flags = "--num-embeddings 100000000 --limit-train-batches 100000 --batch-size 4096 --ranks 2"
    figure = planned(capsys, f"{flags} --gpu-memory {gigabytes}GB")
    assert 0.6 * gigabytes < float(figure("Device memory:")) < 0.95 * gigabytes
    assert figure("Automatic cache:") == figure("Cache:")


def test_every_rank_pays_for_replicated_tables(capsys):
    flags = (
        "--num-embeddings 100000 --embedding-dim 64 --optimizer adagrad --ranks 4 --cache-rows 0"
    )
    flags += " --limit-train-batches 10"
    plain, whole = planned(capsys, flags), planned(capsys, f"{flags} --replicate-below 100001")
    added = float(whole("Device memory:")) - float(plain("Device memory:"))
    assert added == pytest.approx(26 * 100_000 * 64 * 4 * (2 + 3) / 1e9, abs=0.002)
    assert int(whole("Every rank:")) == 26 * 100_000
