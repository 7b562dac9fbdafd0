"""Several labels, text labels, histories and the columns for metrics, as `prepare` stores them."""

import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from hpcrec.cli.main import main
from hpcrec.data.raw.config import ColumnsConfig
from hpcrec.data.raw.fields import choose_fields
from tests.labels.shop import FEATURES, FLAGS, LENGTH, labels_of, made_up, prepare

PLAIN = ["--categorical", "item", "--split", "1"]


def stored(folder, split):
    return pd.concat(map(pd.read_parquet, sorted((folder / split).iterdir())), ignore_index=True)


def values_of(folder, table):
    return pq.read_table(folder / f"vocabulary/cat_{table}.parquet").to_pandas()


@pytest.mark.parametrize(("name", "memory"), [("log.csv", "1M"), ("log.parquet", "1G")])
def test_every_column_is_stored_as_the_log_has_it(tmp_path, name, memory):
    frame, out = made_up(9000), tmp_path / "data"
    frame.to_csv(tmp_path / "log.csv")
    frame.to_parquet(tmp_path / "log.parquet")
    assert prepare(tmp_path / name, out, *FLAGS, "--memory", memory) == 0
    rows = pd.concat([stored(out, s) for s in ("train", "validation", "test")], ignore_index=True)
    np.testing.assert_array_equal(rows[["label", "label_1"]].astype(float), labels_of(frame))
    np.testing.assert_array_equal(rows["weight"], frame["w"])
    users = frame["user"].fillna("")
    assert list(pd.factorize(rows["group"])[0]) == list(pd.factorize(users)[0])
    assert list(rows["group"] == 0) == list(users == "")
    segments = json.loads((out / "manifest.json").read_text())["columns"]["segments"]
    assert [segments[s] for s in rows["segment"]] == [c or "(missing)" for c in frame["country"]]

    items, newest = values_of(out, 1), [own[-LENGTH:] for own in frame["past"]]
    values = items["value"].to_numpy()
    assert [list(values[ids]) for ids in rows["history_0"]] == newest
    counts = pd.Series([*frame["item"][:5400], *np.concatenate(newest[:5400])]).value_counts()
    assert dict(items[2:].to_numpy()) == dict(counts)  # With items that only histories have.
    ids = frame["id"][6300:]
    assert list(stored(out, "test")["kept_0"]) == list(ids.astype(str) if "csv" in name else ids)
    assert "kept_0" not in stored(out, "train")


def test_shuffling_and_halving_keep_rows_whole(tmp_path):
    frame, out = made_up(), tmp_path / "data"
    frame["w"] = frame["id"]
    frame[:1000].to_parquet(tmp_path / "a.parquet")
    frame[1000:].to_csv(tmp_path / "b.csv")
    flags = ["--label", "clicked,status=left", *FEATURES, "--weight", "w", "--keep", "id"]
    flags += ["--train", tmp_path / "a.parquet", "--test", tmp_path / "b.csv", "--out", out]
    flags += ["--shuffle", "--validation-from", "test"]
    assert main(["prepare", "table", *map(str, flags)]) == 0
    for split in ("train", "validation", "test"):
        rows = stored(out, split)
        expected = labels_of(frame)["clicked"][rows["weight"] // 7]
        np.testing.assert_array_equal(rows["label"].astype(float), expected)
    assert list(rows["kept_0"]) == [f"{weight:.0f}" for weight in rows["weight"]]


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("y,item\n- 50000.,a\n 50000+.,a", ["y=50000+."], [[0], [1]]),
        ("y,item\n2.0,a\n1,a\n2,a", ["y=2"], [[1], [0], [1]]),
        ("y,item\nYES,a\nno,a", ["y = Yes", "--ignore-case"], [[1], [0]]),
        ('y,item\n"1,000+",a\nfew,a', ['y="1,000+"'], [[1], [0]]),
        ("y,item\n>=5,a\n<5,a", ["y=>=5"], [[1], [0]]),
        ("y,item\nnone,a\nbuy,a", ["y=buy", "--missing-values", "?"], [[0], [1]]),
        ('"a=b,c",item\n1,a\n0,a', ["a=b,c"], [[1], [0]]),
        ("y,item\nbuy,a\nclick,a\nview,a", ["y=click,y=buy"], [[0, 1], [1, 0], [0, 0]]),
        ("y,z,item\n1,NA,a\n,0,a\n,,a", ["y, z"], [[1, None], [None, 0], [None, None]]),
        ("y,z,item\nTrue,t,a\nFalse,,a", ["y=True,z"], [[1, 1], [0, None]]),
        ("y,z,item\n1,-1,a\n0,1,a", ["y,z", "--missing-values=-1"], [[1, None], [0, 1]]),
    ],
)
def test_spellings_of_labels(tmp_path, text, flags, expected):
    (tmp_path / "log.csv").write_text(text + "\n")
    assert prepare(tmp_path / "log.csv", tmp_path / "data", *PLAIN, "--label", *flags) == 0
    labels = stored(tmp_path / "data", "train").filter(like="label").astype(float)
    np.testing.assert_array_equal(labels, np.array(expected, float))


@pytest.mark.parametrize(
    ("rows", "flags", "words"),
    [
        ("paid,1,a", "--label y", "COLUMN=POSITIVE_VALUE"),
        ("left,1,a", "--label y=payd", "no row has 'payd' in y. Name its positive value in --"),
        (">50K,1,a\n>50K.,1,a", "--label y=>50K", "line 3: the label is '>50K.', nearly"),
        ("paid,1,a\nnone,1,a", "--label y=paid", "line 3: the label is 'none', which means"),
        ("pay\u00e9,1,a\npaye\u0301,1,a", "--label y=pay\u00e9", "nearly the positive value"),
        ("none,1,a", "--label y=none", "means a missing value"),
        ("paid,1,a\n,1,a", "--label y=paid", "write any other value there"),
        ("1,0,a\n1,-1,a\n0,1,a", "--label y,z", "z is '"),
        ("1,1,a", "--label " + "y=a,z," * 40, "not a list of COLUMN"),
        ("1,2,a", "--label y,z", "line 2: z is '2'"),
        ("1,1,a", "--label y,zz", "no column zz"),
        ("1,1,a", "--label y,Y", "names y twice"),
        ("1,1,a", "--label y,item=a", "item is named twice"),
        ("1,1,a", "--label y=", "not a list of COLUMN"),
        ("1,1,a", "--label y,,z", "not a list of COLUMN"),
        ("1,-1,a", "--label y --weight z", "z is '-1', not a weight"),
        ("1,,a", "--label y --weight z", "z is '', not a weight"),
        ("1,1,a", "--label y --group user", "no column user"),
        ("1,1,a", "--label y --history z", "past_items=item"),
        ("1,1,a", "--label y --history z=y", "Name that in --categorical"),
        ("1,1,a", "--label y --history item=item", "item is named twice"),
        ("1,1,a", "--label y --max-history-length 3", "needs --history"),
        ("1,1,a", "--label y --keep z,z", "two columns z"),
        ("\n".join(f"1,{n},a" for n in range(1001)), "--label y --segment z", "over 1,000 values"),
    ],
    ids=lambda value: value[:30],
)
def test_mistakes_are_named(tmp_path, capsys, rows, flags, words):
    (tmp_path / "log.csv").write_text(f"y,z,item\n{rows}\n", "utf-8")
    assert prepare(tmp_path / "log.csv", tmp_path / "data", *PLAIN, *flags.split()) == 2
    assert words in capsys.readouterr().err


def test_any_list_of_labels_is_read_back(tmp_path):
    random, log = np.random.default_rng(0), tmp_path / "log.csv"

    def text(letters):
        return "".join(random.choice([*letters], random.integers(1, 6))).strip() or "x"

    for _ in range(100):
        names = [f"{text('ab é-.')}{i}" for i in range(random.integers(1, 5))]
        values = [text("ab =,+.<") if random.random() < 0.7 else "" for _ in names]
        gap = " " * random.integers(3)
        written = [f'"{v}"' if "," in v or random.random() < 0.2 else v for v in values]
        pairs = zip(names, values, written, strict=True)
        label = f"{gap},{gap}".join(f"{n}{gap}={gap}{w}" if v else n for n, v, w in pairs)
        log.write_text(f"{','.join(names)},item\n{'1,' * len(names)}a\n", "utf-8")
        fields = choose_fields("table", ColumnsConfig(label, categorical=("item",)), [log])
        assert [*fields.labels] == names
        assert [*fields.positives] == values * any(values)


def test_a_label_given_twice_is_warned_of(tmp_path, capsys):
    (tmp_path / "log.csv").write_text("y,z,item\n1,0,a\n0,1,a\n")
    flags = [*PLAIN, "--label", "y", "--label", "z"]
    assert prepare(tmp_path / "log.csv", tmp_path / "data", *flags) == 0
    assert "warning: --label is given twice, and only the last counts" in capsys.readouterr().err
    assert list(stored(tmp_path / "data", "train")["label"]) == [0, 1]


def test_a_new_day_has_the_same_columns(tmp_path):
    made_up().to_csv(tmp_path / "1.csv")
    day = made_up(seed=1).assign(status="left", country="it", past=[["new"]] * 2000)
    day.to_csv(tmp_path / "2.csv")
    assert prepare(tmp_path / "1.csv", tmp_path / "old", *FLAGS) == 0
    assert prepare(tmp_path / "2.csv", tmp_path / "new", "--extend", tmp_path / "old") == 0
    rows, items = stored(tmp_path / "new", "test"), values_of(tmp_path / "new", 1)["value"]
    assert list(rows) == list(stored(tmp_path / "old", "test"))
    assert set(items[np.concatenate(rows["history_0"])]) == {"new"}
