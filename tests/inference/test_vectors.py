import runpy

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import hpcrec as package
from hpcrec.data.raw.vectors import read_vectors
from hpcrec.inference import sparse, tables
from tests.inference import served
from tests.inference.commands import hpcrec, predicted, refusal
from tests.launch import ROOT


def vectors(model, table, out, *flags):
    hpcrec("vectors", model, "--table", table, "--out", out, *flags)
    return pd.read_parquet(out).set_index("value")["vector"]


def test_init_vectors_reads_them_and_they_give_back_what_it_read(
    runs, model_of, tmp_path, monkeypatch
):
    monkeypatch.setattr(tables, "_PIECE_FLOATS", 80)
    found = vectors(model_of("pretrained"), "user", out := tmp_path / "users.parquet")
    known = pd.read_parquet(runs / "own_data/vocabulary/cat_0.parquet")["value"].dropna()
    assert found.index.tolist() == known.tolist()
    given = pd.read_csv(runs / "vectors.csv", index_col=0).iloc[:2]
    np.testing.assert_allclose(np.stack(found[given.index]), given, rtol=1e-6)
    values, rows = zip(*read_vectors(out, 8, None), strict=True)
    assert [text for own in values for text in own.to_arrow().to_pylist()] == known.tolist()
    assert np.array_equal(np.concatenate(rows), np.stack(found))


def test_split_tables_are_joined_and_sparse_ones_give_their_trained_ids(
    runs, model_of, tmp_path, monkeypatch
):
    stored = load_file(model_of("own") / "tables.safetensors")
    found = np.stack(vectors(model_of("own"), "user", tmp_path / "split.parquet"))
    quotients, remainders = np.divmod(2 + np.arange(len(found)), len(stored["cat_0.remainder"]))
    assert np.array_equal(found, stored["cat_0"][quotients] * stored["cat_0.remainder"][remainders])
    whole = [vectors(model_of("encoded"), f"cat_{i}", tmp_path / f"{i}.parquet") for i in range(3)]
    monkeypatch.setattr(sparse, "_FEWEST_ROWS", 1)
    monkeypatch.setattr(sparse, "_MOST_TRAINED", 2)
    hpcrec("export", runs / "encoded", "--out", model := tmp_path / "model")
    rows = pd.read_parquet(runs / "encoded_data/train")
    for i, every in enumerate(whole):
        trained = vectors(model, f"cat_{i}", tmp_path / "sparse.parquet", "--overwrite")
        assert set(rows[f"cat_{i}"]) <= set(trained.index)
        assert np.array_equal(np.stack(trained), np.stack(every[trained.index]))


def test_an_exact_faiss_search_finds_what_predict_does(runs, model_of, tmp_path):
    model, own = model_of("served_gru"), f"--model {ROOT / served.GRU}"
    vectors(model, "item", tmp_path / "items.parquet", own)
    expected = predicted(tmp_path, model, runs / "ratings.csv", own, "--top-k 5").to_pylist()
    queries = predicted(tmp_path, model, runs / "ratings.csv", own, "--vectors")
    assert queries.column_names == ["session_id", "vector"]
    nearest_items = runpy.run_path(ROOT / "examples/nearest_items.py")["nearest_items"]
    found = nearest_items(tmp_path / "items.parquet", tmp_path / "scores.parquet", 5)
    for (session, items, scores), row in zip(found, expected, strict=True):
        assert (session, items) == (row["session_id"], row["items"])
        np.testing.assert_allclose(scores, row["scores"], rtol=0, atol=1e-5)


def test_with_session_items_only_a_sessions_own_items_score_otherwise(runs, model_of, tmp_path):
    items = vectors(model_of("sampled"), "item_id", tmp_path / "items.parquet")
    assert items.index.equals(vectors(model_of("sampled"), "item", tmp_path / "same.parquet").index)
    own = items.index[[3, 9]].tolist()
    log = {"session_id": [1, 1], "timestamp": [1.4e9, 1.5e9], "item_id": own, "category": ["0"] * 2}
    model = package.load(model_of("sampled"))
    (row,) = model.predict(log, top_k=len(items), vectors=True).to_pylist()
    products = np.stack(items[row["items"]]) @ row["vector"]
    differs = np.abs(products - row["scores"]) > 1e-5
    assert sorted(np.array(row["items"])[differs]) == sorted(own)


def test_an_empty_session_has_no_vector(runs, model_of):
    frame = pd.read_parquet(runs / "bare_days/2/test.parquet")[:1]
    frame = pd.concat([frame.map(lambda cell: cell[:0]), frame], ignore_index=True)
    found = package.load(model_of("bare")).predict(frame, vectors=True)["vector"]
    assert found[0] is None and len(found[1]) == 8


@pytest.mark.parametrize(
    ("name", "line", "words"),
    [
        ("own", "vectors {} --table users --out x.parquet", "one of: user, city, tags"),
        ("own", "vectors {} --table user --out x.csv", "must end in .parquet"),
        ("hashed", "vectors {} --table user --out x.parquet", "were hashed"),
        ("own", "predict {} {}/own.csv --vectors --out x.parquet", "is for session models"),
    ],
)
def test_refusals(name, line, words, runs, model_of, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert words in refusal(capsys, line.format(model_of(name), runs))
    assert not [*tmp_path.iterdir()]


def test_excluding_seen_items_is_said_to_do_nothing_for_clicks(runs, model_of, capsys, tmp_path):
    predicted(tmp_path, model_of("own"), runs / "own.csv", "--exclude-seen")
    assert "--exclude-seen has no effect" in capsys.readouterr().err
