import csv
import gzip
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hpcrec as package
from hpcrec.data.raw.config import ColumnsConfig
from hpcrec.data.raw.fields import choose_fields
from hpcrec.data.raw.pieces import RawBlock
from hpcrec.data.raw.public_logs import AVAZU
from hpcrec.data.raw.text.layout import Line
from hpcrec.data.vocabulary_index import VocabularyIndex, write_index
from hpcrec.inference.predict import inputs
from hpcrec.inference.predict.input_checks import HeaderCheck, refuse_lost_text
from tests import launch
from tests.inference.commands import hpcrec, predicted, refusal


def scores(*arguments):
    return predicted(*arguments)["probability"].to_numpy()


@pytest.mark.parametrize("name", ["criteo", "made_bags", "own", "hashed", "encoded"])
def test_the_raw_test_rows_score_as_in_training(name, runs, model_of, raw_log, tmp_path):
    logs = {"own": runs / "own.csv", "hashed": runs / "own.csv"}
    log = (logs | {"encoded": runs / "encoded_data/test"}).get(name, raw_log)
    saved = launch.probabilities(runs / name)
    assert saved.std() > 1e-4
    found = scores(tmp_path, model_of(name), log)[-len(saved) :]
    np.testing.assert_allclose(found, saved, rtol=0, atol=1e-6)


def test_a_prepared_dataset_scores_as_encoded_rows(runs, model_of, tmp_path):
    found = scores(tmp_path, model_of("own"), runs / "own_data/test", "--encoded")
    np.testing.assert_allclose(found, launch.probabilities(runs / "own"), rtol=0, atol=1e-6)


def test_a_datasets_rows_must_be_the_models_and_called_encoded(runs, model_of, tmp_path, capsys):
    (faulty := tmp_path / "log.csv").write_text("price,user,city,tags\ncheap,u,c,t\n")
    for name, flags, words in [
        ("own", f"{runs}/own_data/test", "Add --encoded"),
        ("sampled", f"{runs}/days/2/test.parquet", "Add --encoded"),
        ("own", f"{runs}/other_data/test --encoded", "not encoded like the model's"),
        ("own", f"{faulty} --bad-rows skip", "every row is faulty. In the first, price"),
    ]:
        assert words in refusal(capsys, "predict", model_of(name), flags, f"--out {tmp_path}/o.csv")
    assert [*tmp_path.iterdir()] == [faulty]


def test_every_layout_keeps_the_order_across_blocks(model_of, raw_log, tmp_path, monkeypatch):
    lines = raw_log.read_text().splitlines(keepends=True)[:300]
    expected = scores(tmp_path, model_of("criteo"), raw_log)[:300]
    (tmp_path / "day_2").write_text("".join(line.partition("\t")[2] for line in lines))
    (tmp_path / "day_1.gz").write_bytes(gzip.compress("".join(lines).encode()))
    frame = pd.read_csv(raw_log, sep="\t", header=None, nrows=300, dtype=str)
    frame.columns = ["label", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]
    frame.iloc[::-1, ::-1].assign(label="?").to_csv(tmp_path / "day_0.csv", index=False)
    frame.to_parquet(tmp_path / "day_3.parquet", row_group_size=70)
    monkeypatch.setattr(inputs, "_BLOCK_BYTES", 20_000)
    logs = [tmp_path / name for name in ("day_2", "day_1.gz", "day_0.csv", "day_3.parquet")]
    wanted = np.concatenate([expected, expected, expected[::-1], expected])
    np.testing.assert_allclose(scores(tmp_path, model_of("criteo"), *logs), wanted, atol=1e-6)
    unnamed = frame.iloc[:, 1:].set_axis(range(39), axis=1)
    found = package.load(model_of("criteo")).predict(unnamed)["probability"]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_python_takes_frames_and_tables(runs, model_of, tmp_path):
    expected = scores(tmp_path, model_of("own"), runs / "own.csv")
    frame = pd.read_csv(runs / "own.csv").drop(columns="clicked").iloc[::-1]
    model = package.load(str(model_of("own")))
    found = model.predict(frame.astype({"city": "category"}), keep="id")
    assert found.index.equals(frame.index) and found["id"].equals(frame["id"])
    np.testing.assert_allclose(found["probability"], expected[::-1], atol=1e-6)
    lists = frame.assign(tags=frame["tags"].str.split("|"))
    found = model.predict(pa.Table.from_pandas(lists))["probability"].to_numpy()
    np.testing.assert_allclose(found, expected[::-1], atol=1e-6)
    assert model.predict(frame[:0]).shape == (0, 1)
    with pytest.raises(package.InputError, match="no column user"):
        model.predict(frame.drop(columns="user"))


def test_rows_may_be_spelled_otherwise_than_in_training(runs, model_of, tmp_path, capsys):
    expected, log = scores(tmp_path, model_of("own"), runs / "own.csv"), tmp_path / "log.csv"
    frame = pd.read_csv(runs / "own.csv")
    frame["tags"] = frame["tags"].str.replace("|", "/")
    frame.to_csv(log, sep=";", decimal=",", na_rep="gone", index=False)
    flags = "--decimal-comma --missing-values gone --list-separator /"
    assert np.array_equal(scores(tmp_path, model_of("own"), log, flags), expected)
    assert "--time-unit" in refusal(
        capsys, "predict", model_of("own"), log, "--time-unit s --out x.csv"
    )


def test_unseen_values_share_one_row_and_are_counted(model_of):
    model = package.load(model_of("own"))
    cities, tags = ["Lima", "Rome", None, "Oslo", "Oslo"], [["t1", "t2"]] * 4 + [["t1", "t2"] * 9]
    table = {"price": [1] * 5, "user": ["new"] * 5, "city": cities, "tags": tags}
    lima, rome, null, oslo, longer_bag = model.predict(table)["probability"].to_pylist()
    assert model.unseen == {"user": 5, "city": 2, "tags": 0}
    assert lima == pytest.approx(rome, abs=1e-7) and longer_bag == pytest.approx(oslo, abs=1e-7)
    assert min(abs(lima - null), abs(lima - oslo), abs(null - oslo)) > 1e-6


def test_kept_text_stays_text(model_of, tmp_path, capsys):
    log, out = tmp_path / "log.csv", tmp_path / "new" / "scores.csv"
    notes = ["=SUM(A1)", "-3", 'say "hi", twice', "007", "@x", ""]
    rows = {"+note": notes, "price": 1, "user": "new", "city": "Oslo", "tags": "t1"}
    pd.DataFrame(rows).to_csv(log, index=False)
    hpcrec("predict", model_of("own"), log, "--keep +note --out", out)
    assert "6 values were unseen or rare in training. By column: user 6." in capsys.readouterr().out
    written = [row[0] for row in csv.reader(out.read_text().splitlines())]
    assert written == ["'+note", "'=SUM(A1)", "-3", 'say "hi", twice', "007", "'@x", ""]
    kept = predicted(tmp_path, model_of("own"), log, "--keep +note")["+note"]
    assert kept.to_pylist() == [*notes[:-1], None]


def test_bad_input_loses_nothing(runs, model_of, tmp_path, capsys):
    log, out, model = tmp_path / "log.csv", tmp_path / "scores.csv", model_of("own")
    log.write_text(text := "id,price,user,city,tags\na,1,u,c,t\nb,cheap,u,c,t\n,,,,\nc,2,u,c,t\n")
    out.write_text("earlier")
    for flags, words in [
        (f"--out {out}", "--overwrite"),
        (f"--out {log} --overwrite", "one of the inputs"),
        (f"--out {out} --overwrite", "line 3: price is 'cheap'"),
        (f"--out {out} --overwrite --keep name", "no columns named name"),
        (f"--out {out} --overwrite --keep id,id", "two columns id"),
        (f"--out {out} --overwrite --top-k 3", "session models"),
        (f"--out {tmp_path}/scores.txt", ".parquet or .csv"),
    ]:
        assert words in refusal(capsys, "predict", model, log, flags)
    assert "hpcrec export" in refusal(capsys, "predict", runs / "own", log, "--out x.csv")
    assert (log.read_text(), out.read_text(), len([*tmp_path.iterdir()])) == (text, "earlier", 2)
    table = predicted(tmp_path, model, log, "--bad-rows skip --keep id")
    assert table["id"].to_pylist() == ["a", "c"]
    said = capsys.readouterr().out
    assert "Skipped 1 faulty" in said and "1 lines have no score" in said


def test_an_id_outside_its_table_is_refused(runs, model_of):
    frame = pd.read_parquet(runs / "encoded_data/test")
    frame.loc[4, "cat_0"] = 3
    with pytest.raises(package.InputError, match="row 5: cat_0 is '3', not an id below 3"):
        package.load(model_of("encoded")).predict(frame)


def test_a_frames_other_columns_do_not_matter_and_kept_ids_keep_their_digits(runs, model_of):
    model, frame = package.load(model_of("own")), pd.read_csv(runs / "own.csv", nrows=2)
    expected = model.predict(frame)["probability"]
    frame = frame.assign(id=pd.array([2**60 + 1, None], "Int64"), note=[1, "text"])
    found = model.predict(frame, keep="id")
    assert found["probability"].equals(expected) and found["id"].tolist() == [2**60 + 1, None]
    with pytest.raises(package.InputError, match="the column city has no one type"):
        model.predict(frame.assign(city=frame["note"]))


def test_python_checks_its_spellings(model_of):
    model = package.load(model_of("own"))
    rows = {"price": [1], "user": ["gone"], "city": ["Oslo"], "tags": ["t1"]}
    model.predict(rows, missing_values="gone")
    assert model.unseen["user"] == 0
    for keywords, words in [({"bad_rows": "skip"}, "no bad_rows"), ({"time_unit": "h"}, "one of")]:
        with pytest.raises(package.InputError, match=words):
            model.predict(rows, **keywords)


@pytest.mark.parametrize(
    ("values", "hexadecimal", "lost"),
    [
        ([12, 7], False, "007"),
        ([None, 7.0], False, "007"),
        ([True], False, "True"),
        ([1.5], False, "1.50"),
        ([1234567], True, "01234567"),
        ([12, 8, None], False, None),
        (["7"], False, None),
        ([1234567, 1 << 30], True, None),
    ],
)
def test_text_that_was_read_as_a_number_is_refused(values, hexadecimal, lost, tmp_path):
    known = [None, None, "007", "12", "012", "True", "1.50", "01234567"]
    pq.write_table(pa.table({"value": known}), tmp_path / "values")
    write_index(tmp_path / "values", len(known), tmp_path / "index")
    block = RawBlock.of([pa.array(values)], len(values), str)
    with pytest.raises(package.InputError, match=f"'{lost}'") if lost else nullcontext():
        refuse_lost_text(block, 0, "zip", VocabularyIndex(tmp_path / "index"), hexadecimal)


def test_a_hash_of_digits_that_pandas_took_for_a_number_is_refused(model_of, raw_log):
    frame = pd.read_csv(raw_log, sep="\t", header=None, nrows=500, dtype=str)
    row = frame[frame[16].str.fullmatch(r"\d{8}", na=False)][:1]
    with pytest.raises(package.InputError, match=f"cat_2 holds int64.* text '{row[16].item()}'"):
        package.load(model_of("criteo")).predict(row.astype({16: int}))


def test_a_header_that_lacks_a_feature_is_not_read_by_position(model_of, raw_log):
    model = package.load(model_of("criteo"))
    names = ["id", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]
    frame = pd.read_csv(raw_log, sep="\t", names=names, nrows=30, dtype=str).assign(id=range(30))
    renamed = frame.rename(columns=lambda name: name.replace("I", "x").replace("C", "z"))
    assert model.predict(renamed).equals(model.predict(frame))
    for faulty in (frame.drop(columns="C5"), frame.drop(columns=["id", "C5"]).assign(day=1)):
        with pytest.raises(package.InputError, match="lacks some of the model's features"):
            model.predict(faulty)
    fields = choose_fields("avazu", ColumnsConfig(), [])
    names = ["id", *AVAZU.columns[1:-1]]
    head = [Line(raw_log, 0, 0, "", names), Line(raw_log, 1, 0, "", ["5"] * len(names))]
    with pytest.raises(package.InputError, match="lacks some"):
        HeaderCheck(fields.finder(needs_label=False), fields).unnamed(head)


def test_an_encoded_bag_is_never_cut_short(model_of):
    rows = {"int_0": [0.0], "cat_0": [2], "cat_1": [2], "cat_2": [[2] * 1000 + [3] * 24]}
    model = package.load(model_of("own"))
    turned = rows | {"cat_2": [rows["cat_2"][0][::-1]]}
    one, other = (model.predict(r, encoded=True)["probability"][0].as_py() for r in (rows, turned))
    assert one == pytest.approx(other, abs=1e-6)
    with pytest.raises(package.InputError, match="over the limit of 1,024"):
        model.predict(rows | {"cat_2": [[2] * 1025]}, encoded=True)
