"""`prepare table`, `prepare avazu` and --extend."""

import numpy as np
import pandas as pd
import pytest

from hpcrec.cli.main import main
from tests.launch import SMALL_MODEL, summary, train_many
from tests.prepare.checking import (
    assert_equals_pandas,
    contents,
    manifest,
    prepare_to,
    split_rows,
    stored_rows,
    vocabulary,
)

FLAGS = ["--label", "y", "--dense", "price", "--categorical", "../user,shop", "--multi-hot", "tags"]


def made_up(seed, rows=3000):
    random = np.random.default_rng(seed)
    shops = random.integers(4, size=rows)
    tags = [[f"t{t}" for t in random.zipf(1.5, random.integers(5))] for _ in range(rows)]
    return pd.DataFrame(
        {
            "y": [int("t1" in own) for own in tags],
            "price": np.where(random.random(rows) < 0.1, np.nan, random.normal(9, 90, rows)),
            "../user": [f"User né {u}" if u % 7 else None for u in random.zipf(1.1, rows)],
            "tags": tags,
            "shop": np.sort(shops).astype(str),
        }
    )


def signed_log(numbers):
    return np.sign(numbers) * np.log1p(numbers.abs())


def test_text_parquet_and_sparks_folders_give_one_dataset(tmp_path):
    frame = made_up(0)
    frame.to_csv(tmp_path / "t.csv")
    frame.assign(shop=frame["shop"].astype(int)).to_parquet(
        tmp_path / "t.parquet", row_group_size=700
    )
    frame.to_parquet(tmp_path / "spark", partition_cols=["shop"])
    (tmp_path / "spark/_SUCCESS").touch()
    frame[:0].drop(columns="shop").to_parquet(tmp_path / "spark/shop=0/empty.parquet")
    for name, memory in (("t.csv", "1M"), ("t.parquet", "1M"), ("spark", "1G")):
        out = tmp_path / f"{name}.out"
        assert prepare_to(out, tmp_path / name, *FLAGS, "--memory", memory, layout="table") == 0
        assert contents(out) == contents(tmp_path / "t.csv.out")
    assert split_rows(out) == [2400, 300, 300]
    assert_equals_pandas(out, frame, 2400, scale=signed_log)
    assert manifest(out)["statistics"]["empty_bags"] == [(frame["tags"][:2400].map(len) == 0).sum()]


def test_a_table_of_lists_alone_learns(tmp_path):
    made_up(0).to_parquet(log := tmp_path / "t.parquet")
    flags = ["--label", "y", "--multi-hot", "tags", "--shuffle"]
    assert prepare_to(tmp_path / "data", log, *flags, layout="table") == 0
    training = f"{SMALL_MODEL} --epochs 4 --optimizer adagrad --learning-rate 0.1"
    runs = train_many(2, tmp_path / "data", tmp_path, {"run": training})
    assert summary(runs["run"])["test"]["auroc"] > 0.95


def test_avazu_equals_pandas(tmp_path):
    log, out = tmp_path / "train.gz", tmp_path / "out"
    assert main(["synth", "avazu", str(log), "--rows", "1005"]) == 0
    assert prepare_to(out, log, layout="avazu") == 0
    assert split_rows(out) == [904, 50, 51]
    assert [len(manifest(out)[kind]) for kind in ("dense", "categorical")] == [8, 13]
    assert_equals_pandas(out, pd.read_csv(log, dtype=str), 904)


@pytest.mark.parametrize("memory", ["1M", "1G"])
def test_extending_keeps_old_ids_and_adds_new_ones(tmp_path, memory, capsys):
    old, new, days = tmp_path / "old", tmp_path / "new", [made_up(0), made_up(1)]
    for number, day in enumerate(days):
        day.to_parquet(tmp_path / f"{number}.parquet")
    assert prepare_to(old, tmp_path / "0.parquet", *FLAGS, layout="table") == 0
    before, extending = contents(old), ["--extend", old, "--memory", memory]
    assert prepare_to(new, *extending, layout=str(tmp_path / "1.parquet")) == 0
    assert contents(old) == before
    assert manifest(new)["dense"] == manifest(old)["dense"]
    assert manifest(new)["extends"] == [[f["size"] for f in manifest(old)["categorical"]]]

    known, grown = vocabulary(old, "cat_0")["value"], vocabulary(new, "cat_0")
    users = [day["../user"][:2400] for day in days]
    added = users[1][~users[1].isin(known)].value_counts().sort_index()
    assert grown["value"] == [*known, *added.sort_values(ascending=False, kind="stable").index]
    counts = pd.concat(users).value_counts()
    assert grown["count"] == [4800 - counts.sum(), 0, *counts[grown["value"][2:]]]
    ids = {value: i for i, value in enumerate(grown["value"]) if value}
    expected = days[1]["../user"].map(ids).fillna(1).where(days[1]["../user"].notna(), 0)
    assert stored_rows(new)["cat_0"].tolist() == expected.tolist()

    flags = [tmp_path / "1.parquet", *extending, "--hash-buckets", 9]
    assert prepare_to(tmp_path / "other", *flags, layout="table") == 2
    assert "differs in --hash-buckets" in capsys.readouterr().err
