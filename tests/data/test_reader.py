import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hpcrec.data.config import ReaderConfig
from hpcrec.data.loader import order
from hpcrec.data.loader.reader import Reader
from tests.data.one_rank import WORLD, open_alone
from tests.encoded import make_table
from tests.launch import run

FILES = [(60_000, 4_000), (0, 1), (1, 1), (20_000, 20_000), *[(15_000, 7_000)] * 8]
ROWS = sum(rows for rows, _ in FILES)
SHUFFLED = {"global_batch_size": 1000, "shuffle_batches": True}
WAYS = {
    "in order": (0, 1, {"global_batch_size": 1000}),
    "huge batch": (0, 1, {"global_batch_size": 70_001, "num_workers": 3}),
    "tiny batch": (0, 1, {"global_batch_size": 2, "limit_train_batches": 9}),
    "shuffled": (0, 1, SHUFFLED),
    "no thread": (0, 1, {**SHUFFLED, "num_workers": 0}),
    "limited": (0, 1, {**SHUFFLED, "limit_train_batches": 31, "num_workers": 4}),
    "next epoch": (0, 2, SHUFFLED),
    "other seed": (1, 1, SHUFFLED),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """{ranks: {way: what was read}}, where int_0 holds each row's number."""
    folder = tmp_path_factory.mktemp("numbered")
    (folder / "train").mkdir()
    table = make_table(ROWS).set_column(1, "int_0", pa.array(np.arange(ROWS, dtype=np.float32)))
    for part, (rows, group_rows) in enumerate(FILES):
        pq.write_table(table[:rows], folder / f"train/part_{part}.parquet", group_rows)
        table = table[rows:]
    results = {}
    for ranks in (1, 3, 8):
        out = tmp_path_factory.mktemp("read")
        script = Path(__file__).with_name("ranks_reading.py")
        run([sys.executable, script, folder, out, json.dumps(WAYS)], ranks)
        results[ranks] = {way: dict(np.load(out / f"{way}.npz")) for way in WAYS}
    return results


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("ranks", [3, 8])
def test_steps_hold_the_same_samples_on_any_rank_count(read, ranks, way):
    alone, together = read[1][way], read[ranks][way]
    assert np.array_equal(together["rows"], alone["rows"])
    assert np.array_equal(together["sizes"].sum(axis=1), alone["sizes"][:, 0])
    assert np.ptp(together["sizes"], axis=1).max() <= 1


def test_without_shuffling_rows_come_in_file_order(read):
    assert np.array_equal(read[3]["in order"]["rows"], np.arange(ROWS))
    assert read[3]["in order"]["sizes"].sum(axis=1).tolist() == [1000] * 200 + [1]
    assert np.array_equal(read[3]["huge batch"]["rows"], np.arange(ROWS))
    assert np.array_equal(read[3]["tiny batch"]["rows"], np.arange(18))


def test_shuffling_reads_each_row_once_in_an_order_set_by_seed_and_epoch(read):
    rows = {way: result["rows"] for way, result in read[3].items()}
    for way in ("shuffled", "next epoch", "other seed"):
        assert np.array_equal(np.sort(rows[way]), np.arange(ROWS))
        assert np.mean(np.abs(np.diff(rows[way])) == 1) < 0.01
    assert np.mean(rows["shuffled"] == rows["next epoch"]) < 0.01
    assert np.mean(rows["shuffled"] == rows["other seed"]) < 0.01
    assert np.array_equal(rows["no thread"], rows["shuffled"])
    assert np.array_equal(rows["limited"], rows["shuffled"][:31_000])


@pytest.mark.parametrize("way", ["in order", "shuffled", "huge batch"])
def test_each_of_eight_ranks_decodes_about_an_eighth(read, way):
    decoded = read[8][way]["decoded"]
    assert decoded.sum() == ROWS
    assert decoded.max() <= 1.5 / 8 * ROWS


def test_a_limit_stops_the_decoding_too(read):
    assert read[8]["tiny batch"]["decoded"].sum() == 4_000


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_pass_can_start_at_any_step_without_decoding_all_before_it(encoded, monkeypatch, shuffle):
    monkeypatch.setattr(order, "WINDOW_ROWS", 250)
    source = open_alone(encoded, num_embeddings=20_000).splits["train"]
    config = ReaderConfig(batch_size=70, shuffle_batches=shuffle)
    whole = [batch.samples["ids"] for batch in Reader(source, "train", config, 3, WORLD).batches(2)]
    for skipped in range(len(whole) + 1):
        reader = Reader(source, "train", config, 3, WORLD)
        rest = [batch.samples["ids"] for batch in reader.batches(2, skipped)]
        assert len(rest) == len(whole) - skipped
        assert all(map(np.array_equal, rest, whole[skipped:]))
        assert reader.rows_decoded <= 1000 - 70 * skipped + 250 + 300
