import json

import numpy as np
import pandas as pd
import pytest

import hpcrec as package
from hpcrec.inference.predict import buckets, inputs
from hpcrec.tasks.next_item import predict_job
from tests.inference.commands import hpcrec, predicted, refusal

COLUMNS = ["session_id", "timestamp", "item_id", "category"]


def assert_as_saved(found, saved):
    assert len(saved) > 3
    found = found.set_index("session_id").loc[saved["session_id"]]
    assert list(map(list, found["items"])) == list(map(list, saved["items"]))
    np.testing.assert_allclose(np.stack(found["scores"]), np.stack(saved["scores"]), 0, 1e-6)


@pytest.fixture
def histories(runs):
    """Each session without its last item, and all of them mixed up."""
    log = pd.read_csv(runs / "clicks.dat", names=COLUMNS, dtype=str)
    log = log.sort_values(["session_id", "timestamp"], kind="stable")
    log = log[log["item_id"] != log.groupby("session_id")["item_id"].shift()]
    return log[log.duplicated("session_id", keep="last")].sample(frac=1, random_state=0)


@pytest.mark.parametrize("name", ["sampled", "full"])
def test_raw_clicks_rank_as_in_training(name, runs, model_of, histories, tmp_path, monkeypatch):
    saved = pd.read_parquet(runs / name / "test_predictions.parquet")
    assert_as_saved(package.load(model_of(name)).predict(histories), saved)
    histories.to_csv(log := tmp_path / "log.dat", header=False, index=False)
    monkeypatch.setattr(inputs, "_BLOCK_BYTES", 10_000)
    monkeypatch.setattr(buckets, "_WAITING_BYTES", 20_000)
    monkeypatch.setattr(predict_job, "_BUCKET_BYTES", 15_000)
    monkeypatch.setattr(predict_job, "_BUCKET_CLICKS", 300)
    found = predicted(tmp_path, model_of(name), log, "--keep timestamp").to_pandas()
    assert_as_saved(found, saved)
    last = histories.groupby("session_id", sort=False)["timestamp"].max()
    assert found["session_id"].tolist() == last.index.tolist()
    assert found["timestamp"].tolist() == last.tolist()


def test_encoded_sessions_rank_as_in_training(runs, model_of, tmp_path, capsys):
    frame = pd.read_parquet(runs / "bare_days/2/test.parquet")
    for name in frame.filter(like="-list"):
        frame[name] = [*(cell[:-1] for cell in frame[name])]
    frame.loc[len(frame)] = ["none", *(cell[:0] for cell in frame.iloc[0, 1:])]
    frame.to_parquet(log := tmp_path / "log.parquet")
    found = predicted(tmp_path, model_of("bare"), log).to_pandas()
    assert_as_saved(found, pd.read_parquet(runs / "bare/test_predictions.parquet"))
    assert len(found["items"].iloc[-1]) == 0
    raw = runs / "clicks.dat"
    assert "no column item_id-list" in refusal(
        capsys, "predict", model_of("bare"), raw, "--out x.csv"
    )


def test_unseen_items_work_and_csv_holds_the_users_ids(runs, model_of, tmp_path, capsys):
    (log := tmp_path / "log.dat").write_text("7,07/04/2014,999,0\n")
    hpcrec(
        "predict",
        model_of("sampled"),
        log,
        "--top-k 3 --time-format %d/%m/%Y --out",
        tmp_path / "out.csv",
    )
    assert "By column: item_id 1" in capsys.readouterr().out
    ((session, items, scores),) = pd.read_csv(tmp_path / "out.csv").itertuples(index=False)
    known = set(pd.read_csv(runs / "clicks.dat", names=COLUMNS, dtype=str)["item_id"])
    assert session == 7 and len(set(json.loads(items)) & known) == 3
    assert json.loads(scores) == sorted(json.loads(scores), reverse=True)


def test_int8_reports_the_recall_that_training_found(runs, tmp_path):
    hpcrec("export", runs / "full", "--quantize int8 --out", tmp_path)
    figures = json.loads((tmp_path / "model.json").read_text())["source"]["int8"]
    trained = json.loads((runs / "full/summary.json").read_text())["val"]
    assert figures["float32"]["value"] == pytest.approx(trained["recall@20"])
    assert figures["samples"] == trained["samples"]
