"""The ONNX file gets raw rows as a server would give them, and is compared with training."""

import json
import runpy
import shutil
import sys
from functools import cache
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from torch.onnx._internal.exporter._registration import ONNXRegistry

import hpcrec as package
from hpcrec.cli.main import main
from hpcrec.inference.onnx import graph, tracing, writer
from tests.inference import served
from tests.inference.commands import hpcrec, refusal
from tests.inference.test_sessions import COLUMNS
from tests.launch import ROOT


@pytest.fixture(scope="module", autouse=True)
def one_registry():
    """torch lists all of its operators again for each export, which takes half of the time."""
    once = staticmethod(cache(ONNXRegistry.from_torchlib))
    with mock.patch.object(ONNXRegistry, "from_torchlib", once):
        yield


def exported(run, out, flags=""):
    hpcrec("export", run, "--format onnx --out", out, flags)
    onnx.checker.check_model(out / "model.onnx")
    return onnxruntime.InferenceSession(out / "model.onnx")


def padded(lists, filler, left=False):
    longest = max(map(len, lists))
    rows = [([*own], [filler] * (longest - len(own))) for own in lists]
    table = [pad + own if left else own + pad for own, pad in rows]
    return np.array(table, object if filler == "" else type(filler))


def scored(session, columns):
    feed = {}
    for one in session.get_inputs():
        kind = {"tensor(string)": object, "tensor(float)": np.float32}.get(one.type, np.int64)
        feed[one.name] = np.array(columns[one.name], kind)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def assert_as_trained(found, run):
    saved = pd.read_parquet(run / "test_predictions.parquet").filter(like="probability")
    assert [*found] == [*saved] and saved["probability"].std() > 1e-4
    for name, scores in found.items():
        np.testing.assert_allclose(scores[-len(saved) :], saved[name], rtol=0, atol=1e-5)


def assert_same_items(found, expected):
    for items, scores, (_, row) in zip(
        found["items"], found["scores"], expected.iterrows(), strict=True
    ):
        count = len(row["items"])
        assert [*items[:count]] == [*row["items"]] and np.isneginf(scores[count:]).all()
        np.testing.assert_allclose(scores[:count], row["scores"], rtol=0, atol=2e-5)


def fnv_bucket(value, size):
    """As the manual gives it."""
    state, mask = 0xCBF29CE484222325, (1 << 64) - 1
    for byte in value.encode():
        state = (state ^ byte) * 0x100000001B3 & mask
    state = state + 0x9E3779B97F4A7C15 & mask
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 & mask
    state = (state ^ state >> 27) * 0x94D049BB133111EB & mask
    return str((state ^ state >> 31) % (size - 2))


@pytest.mark.parametrize("name", served.CLICK_MODELS)
def test_every_click_model_scores_raw_rows_as_in_training(name, runs, tmp_path):
    session, log = (
        exported(runs / f"served_{name}", tmp_path),
        pd.read_parquet(runs / "shop.parquet"),
    )
    columns = {
        "price": log["price"],
        **{name: log[name].fillna("") for name in ("user", "item")},
        "tags": padded(log["tags"], ""),
        "past": padded(log["past"], "", left=True),
    }
    assert_as_trained(found := scored(session, columns), runs / f"served_{name}")
    row = next(row for row, past in enumerate(log["past"]) if not len(past))
    alone = {name: np.array(own)[row : row + 1] for name, own in columns.items()}
    alone = scored(session, alone | {"tags": [[]], "past": [[]]})
    assert alone["probability"] == pytest.approx(found["probability"][row], abs=1e-6)


def test_a_users_model_and_awkward_columns(runs, tmp_path, capsys):
    """The run was undersampled, so its scores are corrected too."""
    session, log = exported(runs / "served_awkward", tmp_path), served.odd_rows()
    assert "The input probability_ takes the column probability" in capsys.readouterr().out
    columns = {
        "size": log["size"].replace("", "nan"),
        "size_": log["size"],
        "probability_": log["probability"],
        "tags": padded(log["tags"].str.split("|"), ""),
        **{name: log[name] for name in served.RESPELLED},
    }
    assert_as_trained(scored(session, columns), runs / "served_awkward")


def test_int8_in_external_data_with_ids_for_a_large_vocabulary(runs, tmp_path, monkeypatch, capsys):
    model, out = tmp_path / "model", tmp_path / "onnx"
    hpcrec("export", runs / "own", "--quantize int8 --out", model)
    monkeypatch.setattr(graph, "_LARGEST_TOTAL", 0)
    session = exported(runs / "own", out, "--quantize int8 --max-vocabulary 100")
    assert "take ids, as their vocabularies pass --max-vocabulary 100" in capsys.readouterr().out
    stored = onnx.load(out / "model.onnx", load_external_data=False).graph.initializer
    assert onnx.TensorProto.UINT8 in {one.data_type for one in stored if one.external_data}
    log = pd.read_csv(runs / "new.csv")  # With users and cities that the model has not seen.
    ids = pd.read_parquet(out / "vocabulary/user.parquet").set_index("value")["id"]
    columns = {
        "price": log["price"],
        "user": log["user"].map(ids).fillna(1),
        "city": log["city"],
        "tags": padded(log["tags"].fillna("").str.split("|"), ""),
    }
    expected = package.load(model).predict(log)["probability"]
    np.testing.assert_allclose(scored(session, columns)["probability"], expected, rtol=0, atol=1e-6)
    for outside in (-1, len(ids) + 2):
        with pytest.raises(Exception, match="out of data bounds"):
            scored(session, columns | {"user": [outside] * len(log)})


def test_hashed_columns_take_the_ids_of_their_buckets(runs, tmp_path, capsys):
    session, log = exported(runs / "hashed", tmp_path), pd.read_csv(runs / "own.csv")
    assert "take ids, as their values are hashed: user (vocab" in capsys.readouterr().out
    columns = {"price": log["price"]}
    for one in json.loads((tmp_path / "onnx.json").read_text())["inputs"][1:]:
        known = dict(pd.read_parquet(tmp_path / one["vocabulary"]).values)
        lists = [
            [
                known.get(fnv_bucket(value, one["hash_buckets"]), 1)
                for value in cell.split("|")
                if value
            ]
            for cell in log[one["column"]].fillna("")
        ]
        columns[one["name"]] = padded(lists, -1) if one["shape"][1:] else padded(lists, 0)[:, 0]
    assert_as_trained(scored(session, columns), runs / "hashed")


def test_criteo_rows_with_made_bags_score_in_the_example(runs, raw_log, tmp_path, capsys):
    exported(runs / "made_bags", tmp_path / "onnx")
    names = ["label", *(f"int_{i}" for i in range(13)), *(f"cat_{i}" for i in range(26))]
    pd.read_csv(raw_log, sep="\t", names=names, dtype=str).to_csv(tmp_path / "rows.csv")
    capsys.readouterr()
    runpy.run_path(ROOT / "examples/score_onnx.py")["main"](
        tmp_path / "onnx/model.onnx", tmp_path / "rows.csv"
    )
    name, *scores = capsys.readouterr().out.split()
    assert_as_trained({name: np.array(scores, float)}, runs / "made_bags")


@pytest.mark.parametrize("name", [*served.ENCODERS, "gru"])
def test_every_encoder_recommends_what_predict_does(name, runs, model_of, tmp_path):
    session = exported(runs / f"served_{name}", tmp_path, "--top-k 30")
    own = {"model": f"{ROOT / served.GRU}"} if name == "gru" else {}
    model, wanted = package.load(model_of(f"served_{name}"), **own), session.get_inputs()[0].name
    if wanted == "item_id-list":
        log = pd.read_parquet(runs / "bare_days/2/train.parquet")
        lists = log.filter(like="-list")
        columns = {name: padded(lists[name], 0 * lists[name][0][0].item()) for name in lists}
    else:
        log = served.ratings()
        if wanted == "item_id":
            log = pd.read_csv(runs / "later.dat", names=COLUMNS, dtype=str).sort_values("timestamp")
            log["timestamp"] = pd.to_datetime(log["timestamp"]).dt.as_unit("ms")
        histories = log.astype({"timestamp": "int64"} if "timestamp" in log else {})
        histories = histories.groupby(log.columns[0], sort=False).agg(list)
        fillers = {"timestamp": 0, "stars": np.nan}
        columns = {name: padded(histories[name], fillers.get(name, "")) for name in histories}
    expected = model.predict(log, top_k=30, vectors=True)
    assert_same_items(found := scored(session, columns), expected)
    np.testing.assert_allclose(found["vector"], np.stack(expected["vector"]), rtol=0, atol=1e-5)
    nothing = scored(session, {name: own[:1, :0] for name, own in columns.items()})
    assert np.isneginf(nothing["scores"]).all() and not any(nothing["items"][0])


def test_the_check_refuses_a_file_that_differs_and_leaves_nothing(runs, tmp_path, monkeypatch):
    """It needs no dataset for that, and here the model takes encoded rows."""
    run = shutil.copytree(runs / "encoded", tmp_path / "run")
    config = (run / "config.toml").read_text()
    (run / "config.toml").write_text(config.replace("encoded_data", "purged"))
    check, checked = writer._check, []

    def check_twice(path, built, model, samples):
        checked.append((len(samples), check(path, built, model, samples)[1]))
        model._opened.scorer.model.top[-1].bias += 1e-4
        return check(path, built, model, samples)

    monkeypatch.setattr(writer, "_check", check_twice)
    assert main(["export", str(run), "--format", "onnx", "--out", str(tmp_path / "out")]) == 1
    assert checked == [
        (len(pd.read_parquet(runs / "encoded_data/test")), pytest.approx(0, abs=1e-6))
    ]
    assert not [*(tmp_path / "out").rglob("*")]


def test_a_model_that_torch_cannot_export_is_refused():
    with pytest.raises(package.InputError, match=r"torch cannot export .* no `if`"):
        tracing.traced(torch.nn.Identity(), lambda x: x if x.sum() > 0 else -x, [torch.ones(5)])


def test_refusals(runs, model_of, tmp_path, capsys, monkeypatch):
    export = f"export {runs}/own --out {tmp_path}/new"
    for line, words in [
        (f"{export} --top-k 3", "--top-k is for --format onnx"),
        (f"{export} --format onnx --top-k 3", "--top-k is for session models"),
        (f"{export}.onnx --format onnx", "Name a folder"),
        (f"export {runs}/own --format onnx --overwrite --out {model_of('own')}", "other files"),
    ]:
        assert words in refusal(capsys, line)
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "pip install onnx onnxruntime onnxscript" in refusal(capsys, export, "--format onnx")
